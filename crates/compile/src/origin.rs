//! Where schedules came from, and what to tell the user about that.

use std::fmt;

use crate::message::list;

/// Where a layer's schedule came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The cost model's choice: no record serves the layer.
    Default,
    /// This device's checked winner.
    Tuned,
    /// This device's checked winner at this other thread count.
    OtherThreads(usize),
    /// A winner on other devices with the same kind of core.
    SameArchitecture,
    /// A winner on the same vendor's other devices.
    SameVendor,
    /// A winner on another vendor's devices.
    OtherVendor,
    /// The winner of a task with the same loops, and other arithmetic.
    SameLoops,
    /// What Tunesmith ships for this kind of core.
    Shipped,
    /// The winner of the same operator at a nearby size.
    NearbyShape,
    /// The schedule that the layer had at another shape, in the same session.
    OtherShape,
    /// The [caller's own](crate::Options::schedules).
    HandWritten,
}

impl Origin {
    /// Whether none of the user's records or schedules had a part in it.
    pub(crate) fn is_untuned(self) -> bool {
        matches!(self, Self::Default | Self::Shipped | Self::OtherShape)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Default => "default",
            Self::Tuned => "tuned",
            Self::OtherThreads(threads) => return write!(f, "tuned for --threads {threads}"),
            Self::SameArchitecture => "tuned on this architecture",
            Self::SameVendor => "tuned on this vendor's processor",
            Self::OtherVendor => "tuned on another vendor's processor",
            Self::SameLoops => "tuned for the same loops",
            Self::Shipped => "shipped for this architecture",
            Self::NearbyShape => "tuned for a nearby shape",
            Self::OtherShape => "from another shape",
            Self::HandWritten => "hand-written",
        })
    }
}

/// `tune` gives its rounds to the heavy tasks, so others may stay untuned however long it runs. They
/// are not worth a note while they do less than this share of the work.
const NEGLIGIBLE: f64 = 0.03;

/// `tasks` are those that run on every call, each with its work in one. `why_untuned` says why no
/// record serves any of them, if there are records.
pub fn notices(tasks: &[(Origin, f64)], threads: usize, why_untuned: Option<&str>) -> Vec<String> {
    use Origin::*;
    let (origins, work): (Vec<_>, Vec<_>) = tasks.iter().copied().unzip();
    let count = |kinds: &[Origin]| origins.iter().filter(|own| kinds.contains(own)).count();
    let (all, mut notices) = (origins.len(), Vec::new());
    let others =
        origins.iter().filter_map(|own| if let OtherThreads(n) = own { Some(n) } else { None });
    let mut others: Vec<_> = others.collect();
    if let some @ 1.. = others.len() {
        others.sort_unstable();
        others.dedup();
        notices.push(format!(
            "the records for {some} of {all} tasks are for another thread count ({}, not \
             {threads}); they are used, but `tunesmith tune --threads {threads}` may do better",
            list(others)
        ));
    }
    if let some @ 1.. = count(&[SameArchitecture, SameVendor, OtherVendor]) {
        notices.push(format!(
            "{some} of {all} tasks are not tuned yet on this device, and use another's records"
        ));
    }
    let untuned = || tasks.iter().filter(|own| own.0.is_untuned());
    let left: f64 = untuned().map(|own| own.1).sum();
    match untuned().count() {
        0 => {}
        some if some == all => notices.push(format!(
            "nothing is tuned for this model on this machine{}; `tunesmith tune` does that",
            why_untuned.map_or(String::new(), |why| format!(": {why}"))
        )),
        _ if left < NEGLIGIBLE * work.iter().sum::<f64>() => {}
        some => notices.push(format!("{some} of {all} tasks are not tuned yet")),
    }
    notices
}

#[cfg(test)]
mod tests {
    use super::Origin::*;
    use super::notices;

    #[test]
    fn untuned_tasks_get_a_note_only_if_they_matter() {
        assert_eq!(
            notices(&[(Tuned, 9.0), (Default, 1.0)], 1, None),
            ["1 of 2 tasks are not tuned yet"]
        );
        assert_eq!(notices(&[(Tuned, 99.0), (Default, 1.0)], 1, None), [""; 0]);
    }
}
