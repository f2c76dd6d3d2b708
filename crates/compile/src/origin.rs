//! Where schedules came from, and what to tell the user about that.

use std::fmt;

use crate::message::list;

/// Where a layer's schedule came from. A *winner* is a schedule that tuning found fastest, checked
/// and stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// The cost model chose it, because no record serves the layer.
    Default,
    /// It is the layer's winner on this device.
    Tuned,
    /// It is the layer's winner on this device, but for the given other number of threads.
    OtherThreads(usize),
    /// It is the layer's winner on another device with the same kind of core.
    SameArchitecture,
    /// It is the layer's winner on another kind of core from the same vendor.
    SameVendor,
    /// It is the layer's winner on another vendor's device.
    OtherVendor,
    /// It is the winner of a task with the same loops but other arithmetic, such as another
    /// activation.
    SameLoops,
    /// It is one of the winners that Tunesmith ships for this kind of core.
    Shipped,
    /// It is the winner of the same operator at a nearby size.
    NearbyShape,
    /// The caller gave it in [`Options::schedules`](crate::Options::schedules).
    HandWritten,
}

impl Origin {
    /// Whether the schedule owes nothing to the user's records or hand-written schedules.
    pub(crate) fn is_untuned(self) -> bool {
        matches!(self, Self::Default | Self::Shipped)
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
            Self::HandWritten => "hand-written",
        })
    }
}

/// Untuned tasks get no notice while they do less than this share of the work. `tune` spends its
/// time on the heavy tasks, so light ones may stay untuned however long it runs.
const NEGLIGIBLE: f64 = 0.03;

/// The notices about tasks that are untuned, or tuned for other conditions.
///
/// `tasks` has the origin and the work per call of each task that runs on every call. `why_untuned`
/// says why no record serves any of them, if there are records.
pub fn notices(tasks: &[(Origin, f64)], threads: usize, why_untuned: Option<&str>) -> Vec<String> {
    use Origin::*;
    let (origins, work): (Vec<_>, Vec<_>) = tasks.iter().copied().unzip();
    let count = |kinds: &[Origin]| origins.iter().filter(|origin| kinds.contains(origin)).count();
    let (all, mut notices) = (origins.len(), Vec::new());
    let thread_counts = origins
        .iter()
        .filter_map(|origin| if let OtherThreads(n) = origin { Some(n) } else { None });
    let mut thread_counts: Vec<_> = thread_counts.collect();
    if let some @ 1.. = thread_counts.len() {
        thread_counts.sort_unstable();
        thread_counts.dedup();
        notices.push(format!(
            "the records for {some} of {all} tasks are for another thread count ({}, not \
             {threads}); they are used, but `tunesmith tune --threads {threads}` may do better",
            list(thread_counts)
        ));
    }
    if let some @ 1.. = count(&[SameArchitecture, SameVendor, OtherVendor]) {
        notices.push(format!(
            "{some} of {all} tasks are not tuned yet on this device, and use another's records"
        ));
    }
    let untuned = || tasks.iter().filter(|(origin, _)| origin.is_untuned());
    let untuned_work: f64 = untuned().map(|(_, work)| work).sum();
    match untuned().count() {
        0 => {}
        some if some == all => notices.push(format!(
            "nothing is tuned for this model on this machine{}; `tunesmith tune` does that",
            why_untuned.map_or(String::new(), |why| format!(": {why}"))
        )),
        _ if untuned_work < NEGLIGIBLE * work.iter().sum::<f64>() => {}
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
