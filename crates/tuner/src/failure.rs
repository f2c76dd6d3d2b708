//! The ways in which a trial can fail.

use std::fmt;

/// Why a candidate failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FailureCause {
    /// It could not be lowered, or turned into machine code.
    Compile,
    /// The worker died, or could not run it.
    Crash,
    /// It ran far longer than the best so far.
    Timeout,
    /// It won its race, and then failed its check.
    WrongResult,
}

impl FailureCause {
    pub(crate) const ALL: [Self; 4] =
        [Self::Compile, Self::Crash, Self::Timeout, Self::WrongResult];
}

impl fmt::Display for FailureCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Compile => "compile",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
            Self::WrongResult => "wrong_result",
        })
    }
}
