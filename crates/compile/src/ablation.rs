//! Leaves out a part of the compiler, so that the benchmarks can measure what it is worth.

/// Whether `TUNESMITH_WITHOUT` names this part.
pub fn is_omitted(part: &str) -> bool {
    std::env::var_os("TUNESMITH_WITHOUT").is_some_and(|named| named == part)
}
