//! What each step does to a [`Program`](crate::program::Program), and when it is refused.

pub mod compute_at;
pub mod loops;
pub mod memory;
pub mod winograd;
