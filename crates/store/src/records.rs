//! What the database holds. Expressions and schedules are plain text here: whoever reads one
//! parses and checks it.

/// What a time depends on. Records with different keys never mix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The hash of the task's canonical expression and layouts, or of a whole graph.
    pub task: String,
    pub device: String,
    pub isa: String,
    pub threads: usize,
}

/// What a task's key stands for, so that its records can be understood without the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskText {
    pub expression: String,
    pub layouts: String,
}

/// A point of a search space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configuration {
    /// A fingerprint of the space. In a space with another one, the knobs mean nothing.
    pub space: String,
    pub knobs: Vec<u16>,
}

/// One measurement of a schedule whose results nobody has checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub schedule: String,
    pub configuration: Option<Configuration>,
    /// The seconds that one run took, positive and finite, or the cause of the failure.
    pub outcome: Result<f64, String>,
}

/// A schedule that won its race and gave the right results.
#[derive(Clone, Debug, PartialEq)]
pub struct Winner {
    pub schedule: String,
    /// Positive and finite.
    pub seconds: f64,
    /// The schedule has no rewrite that changes rounding, such as Winograd's.
    pub exact: bool,
}
