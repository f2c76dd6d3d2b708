//! Helpers for error messages that list names.

use std::collections::HashSet;
use std::fmt;

use crate::{Error, Result};

/// Refuses the first of the `given` names that is not `known`. `what` says what they name.
pub fn check_names<'a>(
    what: &str,
    given: impl IntoIterator<Item = &'a String>,
    known: &[&str],
) -> Result<()> {
    let set: HashSet<&str> = known.iter().copied().collect();
    match given.into_iter().find(|name| !set.contains(name.as_str())) {
        None => Ok(()),
        Some(name) => Err(Error::refused(format!(
            "the model has no {what} named `{name}` (it has: {})",
            list(known)
        ))),
    }
}

/// Joins names with commas. An empty list gives "none".
pub fn list(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
