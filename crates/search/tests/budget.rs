//! Tests how the budget divides rounds among tasks whose progress is scripted.

use tunesmith_search::{Budget, Workload};

fn task(count: usize, seconds: f64) -> Workload {
    Workload { count, flops: seconds * 1e11, seconds }
}

/// Returns the task chosen in each round, when a round multiplies a task's time by its factor.
fn simulate(tasks: &[Workload], factors: &[f64], rounds: usize) -> Vec<usize> {
    let mut budget = Budget::new(tasks.iter().copied());
    let mut seconds: Vec<_> = tasks.iter().map(|task| task.seconds).collect();
    let round = |_| {
        let task = budget.next().unwrap();
        seconds[task] *= factors[task];
        budget.report(task, seconds[task], 0.2);
        task
    };
    (0..rounds).map(round).collect()
}

fn rounds_of(task: usize, chosen: &[usize]) -> usize {
    chosen.iter().filter(|chosen| **chosen == task).count()
}

#[test]
fn every_task_that_matters_gets_a_round_first() {
    let tasks = [task(1, 0.03), task(1, 0.001), task(1, 0.6), task(4, 0.1)];
    assert_eq!(simulate(&tasks, &[0.5; 4], 3), [2, 3, 0]);
}

#[test]
fn time_follows_the_share_of_the_latency() {
    let chosen = simulate(&[task(3, 0.25), task(1, 0.25), task(1, 0.001)], &[1.0; 3], 400);
    assert!((290..310).contains(&rounds_of(0, &chosen)));
    assert!(rounds_of(2, &chosen) <= 1);
}

#[test]
fn progress_and_headroom_draw_rounds() {
    let chosen = simulate(&[task(1, 1.0), task(1, 1.0)], &[1.0, 0.97], 30);
    assert!(rounds_of(1, &chosen) >= 20, "{chosen:?}");
    let slow = Workload { flops: 5e10, ..task(1, 1.0) };
    let chosen = simulate(&[task(1, 1.0), slow], &[1.0; 2], 30);
    assert!(rounds_of(1, &chosen) >= 20, "{chosen:?}");
}

#[test]
fn retired_tasks_are_skipped() {
    let mut budget = Budget::new([task(1, 1.0), task(1, 0.0)]);
    for task in 0..2 {
        assert_eq!(budget.next(), Some(task));
        budget.retire(task);
    }
    assert_eq!(budget.next(), None);
    assert_eq!(Budget::new([]).next(), None);
}
