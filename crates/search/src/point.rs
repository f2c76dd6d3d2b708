//! What the cost model computes once for each valid configuration.

/// A valid configuration as the model sees it.
pub struct Point {
    /// Equal for configurations that give one schedule.
    pub schedule: u64,
    /// What the learner has made of it.
    pub features: Box<[f32]>,
    /// By the prior.
    pub cycles: f64,
    /// The score before any trial of this task.
    pub margin: f32,
}
