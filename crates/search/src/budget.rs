//! Divides tuning time among a model's tasks, like Ansor's task scheduler. Each round goes to the
//! task where a second of tuning is expected to reduce the model's latency the most.

/// A task with at least this share of the latency gets a round before any task gets a second one.
const SIGNIFICANT_SHARE: f64 = 0.01;
/// The number of rounds over which a task's recent progress is measured.
const RECENT_ROUNDS: usize = 3;
/// The weight of recent progress in the expected gain. The rest goes to the task's headroom, which
/// is how far its FLOP rate is below the fastest task's.
const PROGRESS_WEIGHT: f64 = 0.8;
/// Even the fastest task is assumed able to shed this fraction of its time.
const MIN_HEADROOM: f64 = 0.2;
/// Headroom is capped, since memory-bound tasks never come near the fastest task's FLOP rate.
const MAX_HEADROOM: f64 = 0.6;

/// A task's size and speed before tuning.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// How many times the model runs the task.
    pub count: usize,
    pub flops: f64,
    /// The best known time of one run.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug)]
struct Round {
    /// The seconds that the round took off one run of the task.
    saved: f64,
    /// The wall-clock seconds that the round took.
    cost: f64,
}

#[derive(Clone, Debug)]
struct TaskProgress {
    workload: Workload,
    rounds: Vec<Round>,
    retired: bool,
}

impl TaskProgress {
    /// The seconds that the task adds to the model's latency.
    fn latency(&self) -> f64 {
        self.workload.count as f64 * self.workload.seconds
    }

    fn speed(&self) -> f64 {
        self.workload.flops / self.workload.seconds
    }

    /// The expected drop in the model's latency for each second of tuning.
    fn expected_gain(&self, top_speed: f64, mean_round_cost: f64) -> f64 {
        let recent = &self.rounds[self.rounds.len().saturating_sub(RECENT_ROUNDS)..];
        let saved: f64 = recent.iter().map(|round| round.saved).sum();
        let slope = saved / cost(recent).max(f64::MIN_POSITIVE);
        // Assume diminishing returns: the longer a task has been tuned, the slower its gains come.
        let headroom = (1.0 - self.speed() / top_speed).clamp(MIN_HEADROOM, MAX_HEADROOM);
        let potential = self.workload.seconds * headroom / (cost(&self.rounds) + mean_round_cost);
        self.workload.count as f64 * (PROGRESS_WEIGHT * slope + (1.0 - PROGRESS_WEIGHT) * potential)
    }
}

fn cost(rounds: &[Round]) -> f64 {
    rounds.iter().map(|round| round.cost).sum()
}

/// Decides which task to tune next. Tasks are numbered in the order that `new` was given them.
#[derive(Clone, Debug)]
pub struct Budget {
    tasks: Vec<TaskProgress>,
}

impl Budget {
    pub fn new(tasks: impl IntoIterator<Item = Workload>) -> Self {
        let untuned = |workload| TaskProgress { workload, rounds: Vec::new(), retired: false };
        Self { tasks: tasks.into_iter().map(untuned).collect() }
    }

    /// Records a round: the task's best time after it, and the wall-clock seconds that it took.
    pub fn report(&mut self, task: usize, best_seconds: f64, cost_seconds: f64) {
        let TaskProgress { workload, rounds, .. } = &mut self.tasks[task];
        rounds
            .push(Round { saved: (workload.seconds - best_seconds).max(0.0), cost: cost_seconds });
        workload.seconds = best_seconds;
    }

    /// Gives a task no more rounds, as when its space is exhausted.
    pub fn retire(&mut self, task: usize) {
        self.tasks[task].retired = true;
    }

    /// The task that should get the next round; `None` once all are retired.
    pub fn next(&self) -> Option<usize> {
        let all = || self.tasks.iter();
        let latency: f64 = all().map(TaskProgress::latency).sum();
        let top_speed = all().map(TaskProgress::speed).fold(f64::MIN_POSITIVE, f64::max);
        let rounds: usize = all().map(|progress| progress.rounds.len()).sum();
        let spent: f64 = all().map(|progress| cost(&progress.rounds)).sum();
        let mean_round_cost = if spent > 0.0 { spent / rounds as f64 } else { 1.0 };

        let active = all().enumerate().filter(|(_, progress)| !progress.retired);
        let priorities = active.map(|(task, progress)| {
            let is_owed =
                progress.rounds.is_empty() && progress.latency() >= SIGNIFICANT_SHARE * latency;
            (task, is_owed, progress.expected_gain(top_speed, mean_round_cost))
        });
        // Reversing the order and taking the minimum gives ties to the earliest task.
        let best = priorities.min_by(|(_, a_owed, a_gain), (_, b_owed, b_gain)| {
            b_owed.cmp(a_owed).then(b_gain.total_cmp(a_gain))
        });
        best.map(|(task, ..)| task)
    }
}
