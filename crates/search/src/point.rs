//! What the cost model computes once for each valid configuration.

/// A valid configuration as the model sees it.
pub struct Point {
    /// The schedule's id, which is equal for configurations that give the same schedule.
    pub schedule: u64,
    /// The learner's input, from [`Learner::describe`](crate::Learner::describe).
    pub features: Box<[f32]>,
    /// The run time that the prior predicts.
    pub cycles: f64,
    /// The base score from the prior, to which the learner adds.
    pub margin: f32,
}
