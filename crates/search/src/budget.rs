//! Shares tuning time among a model's tasks, after Ansor: each round goes to the task where a
//! second of tuning should take the most off the model's latency.

/// A task with this share of the latency gets a round before any task gets a second one.
const MATTERS: f64 = 0.01;
/// The rounds over which a task's recent progress is taken.
const WINDOW: usize = 3;
/// The weight of recent progress against that of the distance from the fastest task's speed.
const MOMENTUM: f64 = 0.8;
/// The share of its time that even the fastest task is thought able to lose.
const LEAST_HEADROOM: f64 = 0.2;
/// Tasks bound by memory never come near the fastest task's speed.
const MOST_HEADROOM: f64 = 0.6;

/// A task as it stands before tuning.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// How often the model runs it.
    pub count: usize,
    pub flops: f64,
    /// The best known time of one run.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug)]
struct Round {
    /// What it took off the time of one run.
    saved: f64,
    cost: f64,
}

#[derive(Clone, Debug)]
struct Account {
    workload: Workload,
    rounds: Vec<Round>,
    retired: bool,
}

impl Account {
    /// Its part of the model's latency.
    fn latency(&self) -> f64 {
        self.workload.count as f64 * self.workload.seconds
    }

    fn speed(&self) -> f64 {
        self.workload.flops / self.workload.seconds
    }

    /// The expected drop in the model's latency for each second of tuning.
    fn promise(&self, top_speed: f64, usual_cost: f64) -> f64 {
        let recent = &self.rounds[self.rounds.len().saturating_sub(WINDOW)..];
        let saved: f64 = recent.iter().map(|round| round.saved).sum();
        let slope = saved / cost(recent).max(f64::MIN_POSITIVE);
        // What is left to gain is taken to come ever more slowly.
        let headroom = (1.0 - self.speed() / top_speed).clamp(LEAST_HEADROOM, MOST_HEADROOM);
        let hope = self.workload.seconds * headroom / (cost(&self.rounds) + usual_cost);
        self.workload.count as f64 * (MOMENTUM * slope + (1.0 - MOMENTUM) * hope)
    }
}

fn cost(rounds: &[Round]) -> f64 {
    rounds.iter().map(|round| round.cost).sum()
}

/// Decides which task to tune next. Tasks are numbered in the order that `new` was given them.
#[derive(Clone, Debug)]
pub struct Budget {
    accounts: Vec<Account>,
}

impl Budget {
    pub fn new(tasks: impl IntoIterator<Item = Workload>) -> Self {
        let open = |workload| Account { workload, rounds: Vec::new(), retired: false };
        Self { accounts: tasks.into_iter().map(open).collect() }
    }

    /// Records a round: the task's best time after it, and the wall-clock seconds that it took.
    pub fn report(&mut self, task: usize, best_seconds: f64, cost_seconds: f64) {
        let Account { workload, rounds, .. } = &mut self.accounts[task];
        rounds
            .push(Round { saved: (workload.seconds - best_seconds).max(0.0), cost: cost_seconds });
        workload.seconds = best_seconds;
    }

    /// Gives a task no more rounds, as when its space is exhausted.
    pub fn retire(&mut self, task: usize) {
        self.accounts[task].retired = true;
    }

    /// The task that should get the next round; `None` once all are retired.
    pub fn next(&self) -> Option<usize> {
        let all = || self.accounts.iter();
        let latency: f64 = all().map(Account::latency).sum();
        let top_speed = all().map(Account::speed).fold(f64::MIN_POSITIVE, f64::max);
        let rounds: usize = all().map(|account| account.rounds.len()).sum();
        let spent: f64 = all().map(|account| cost(&account.rounds)).sum();
        let usual_cost = if spent > 0.0 { spent / rounds as f64 } else { 1.0 };

        let claims =
            all().enumerate().filter(|(_, account)| !account.retired).map(|(task, account)| {
                let is_owed = account.rounds.is_empty() && account.latency() >= MATTERS * latency;
                (task, is_owed, account.promise(top_speed, usual_cost))
            });
        claims.min_by(|a, b| b.1.cmp(&a.1).then(b.2.total_cmp(&a.2))).map(|claim| claim.0)
    }
}
