//! The types of the records in the database. Expressions and schedules are plain text here, so the
//! caller must parse and check them.

/// Everything that a measured time depends on. Records with different keys are kept apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The hash of the task's canonical expression and layouts, or of a whole graph.
    pub task: String,
    pub device: String,
    pub isa: String,
    pub threads: usize,
}

/// A task's definition as text, so that its records can be understood without the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskText {
    pub expression: String,
    pub layouts: String,
}

/// A point of a search space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configuration {
    /// A fingerprint of the search space. The knobs are meaningless in a space with another
    /// fingerprint.
    pub space: String,
    pub knobs: Vec<u16>,
}

/// One measurement of a schedule. Its outputs have not been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub schedule: String,
    pub configuration: Option<Configuration>,
    /// The seconds that one run took, positive and finite, or the cause of the failure.
    pub outcome: Result<f64, String>,
}

/// A schedule that beat the other finalists and gave correct results.
#[derive(Clone, Debug, PartialEq)]
pub struct Winner {
    pub schedule: String,
    /// The time of one run, positive and finite.
    pub seconds: f64,
    /// Whether the schedule is free of rewrites that change rounding, such as Winograd's algorithm.
    pub exact: bool,
}
