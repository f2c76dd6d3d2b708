//! Tests of the pool's work sharing, barrier and sleeping.

use std::iter;
use std::sync::Barrier;

use super::*;

/// Runs loops of many sizes, in which every item checks a cell that another item wrote in the
/// previous loop. The cells use relaxed ordering, so only the barrier orders them.
fn run_dependent_loops(pool: &Pool, rounds: i64) {
    let cells = [(); 2].map(|()| [const { AtomicI64::new(0) }; 97]);
    let busy: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    let (done, faults) = (AtomicI64::new(0), AtomicUsize::new(0));
    let work_of = |round: i64| [1, 2, 97, 3, 2, 16, 5][round as usize % 7];
    let mut region = pool.region();
    for round in 1..=rounds {
        let (read, written) = (&cells[round as usize % 2], &cells[1 - round as usize % 2]);
        region.parallel_for(work_of(round), &|thread, items| {
            let mut wrong = busy[thread].swap(true, Relaxed);
            for item in items {
                let before = work_of(round - 1);
                wrong |= read[(before - 1 - item % before) as usize].load(Relaxed) != round - 1;
                wrong |= written[item as usize].swap(round, Relaxed) == round;
                done.fetch_add(1, Relaxed);
            }
            busy[thread].store(false, Relaxed);
            faults.fetch_add(wrong.into(), Relaxed);
        });
        assert_eq!((done.swap(0, Relaxed), faults.load(Relaxed)), (work_of(round), 0), "{round}");
    }
}

#[test]
fn every_item_runs_once_and_sees_the_previous_loop() {
    for threads in [1, 2, 3, 8] {
        run_dependent_loops(&Pool::new(threads).unwrap(), 50_000);
    }
}

#[test]
fn callers_take_turns() {
    let pool = Pool::new(3).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| run_dependent_loops(&pool, 20)));
        }
    });
}

#[test]
fn callers_of_a_pool_of_one_do_not_wait_for_each_other() {
    let (pool, both) = (Pool::new(1).unwrap(), Barrier::new(2));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| pool.region().parallel_for(5, &|_, _| _ = both.wait()));
        }
    });
}

#[test]
fn a_share_is_taken_in_a_few_shrinking_chunks() {
    let share = Share { left: 160.into(), grain: 10.into() };
    let chunks: Vec<_> = iter::from_fn(|| share.take()).collect();
    assert_eq!(chunks, [-160..-80, -80..-40, -40..-20, -20..-10, -10..0]);
}

#[test]
fn workers_that_never_come_hold_nobody_up() {
    let chunks = Mutex::new(Vec::new());
    let body = |thread, items| chunks.lock().unwrap().push((thread, items));
    SharedState::new(4).distribute(&ParallelLoop { work: 9, body: &body });
    let expected = [0..2, 2..3, 3..4, 4..5, 5..6, 6..7, 7..8, 8..9].map(|items| (0, items));
    assert_eq!(chunks.into_inner().unwrap(), expected);
}

#[test]
fn the_others_finish_the_share_of_a_thread_that_is_stuck_in_a_chunk() {
    let (done, stuck) = (AtomicI64::new(0), AtomicBool::new(false));
    Pool::new(2).unwrap().region().parallel_for(1000, &|_, items| {
        done.fetch_add(items.end - items.start, SeqCst);
        if !stuck.swap(true, SeqCst) {
            while done.load(SeqCst) < 1000 {
                thread::yield_now();
            }
        }
    });
    assert_eq!(done.into_inner(), 1000);
}

#[test]
fn idle_threads_sleep_and_are_woken() {
    let pool = Pool::new(3).unwrap();
    let until_asleep = |notifier: &Notifier, threads| {
        while notifier.sleepers() < threads {
            thread::yield_now();
        }
    };
    for _ in 0..3 {
        until_asleep(&pool.state.started, 2);
        // No item ends until all three threads hold one, and a worker's does not end until the
        // caller is asleep.
        let all = Barrier::new(3);
        pool.region().parallel_for(3, &|thread, _| {
            all.wait();
            if thread != 0 {
                until_asleep(&pool.state.finished, 1);
            }
        });
    }
    until_asleep(&pool.state.started, 2);
    let state = Arc::downgrade(&pool.state);
    drop(pool);
    assert_eq!(state.strong_count(), 0, "dropping the pool ends its threads");
}

#[test]
fn the_largest_loop_is_covered_without_overflow() {
    let done = AtomicI64::new(0);
    let body = |_, items: Range<i64>| _ = done.fetch_add(items.end - items.start, Relaxed);
    Pool::new(3).unwrap().region().parallel_for(i64::MAX, &body);
    assert_eq!(done.into_inner(), i64::MAX);
}

#[test]
fn absurd_thread_counts_are_errors() {
    for threads in [0, usize::MAX] {
        assert_eq!(Pool::new(threads).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}

#[test]
fn pools_that_would_crowd_the_cores_are_shared_while_anyone_has_one() {
    let threads = available_threads() + 1;
    let [first, second] = [(); 2].map(|()| Pool::shared(threads).unwrap());
    assert!(std::sync::Arc::ptr_eq(&first, &second));
    assert_eq!(Pool::shared(threads + 1).unwrap().threads(), threads + 1);
    let state = std::sync::Arc::downgrade(&first.state);
    drop((first, second));
    assert!(state.upgrade().is_none(), "its threads have ended");
}

#[test]
fn a_thread_that_never_comes_is_counted_absent() {
    let (state, region_lock) = (SharedState::new(2).into(), Mutex::new(()));
    let without_workers = Pool { state, workers: Vec::new(), region_lock, process: process::id() };
    let before = without_workers.steal_counts();
    without_workers.region().parallel_for(1, &|_, _| {});
    assert_eq!(without_workers.steal_counts().stolen_fraction_since(before), None);
    without_workers.region().parallel_for(64, &|_, _| {});
    assert_eq!(without_workers.steal_counts().stolen_fraction_since(before), Some(0.5));

    let (pool, both) = (Pool::new(2).unwrap(), Barrier::new(2));
    let before = pool.steal_counts();
    pool.region().parallel_for(2, &|_, _| _ = both.wait());
    assert_eq!(pool.steal_counts().stolen_fraction_since(before), Some(0.0));
}
