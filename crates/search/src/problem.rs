//! A search space of schedules, as the search strategies see it.

use tunesmith_ir::outline::Outline;

/// A value for each knob.
pub type Config = Vec<u16>;

/// A space of schedules.
pub trait Problem: Sync {
    /// The number of choices for each knob. Adjacent values should give similar schedules.
    fn knobs(&self) -> &[usize];

    /// The number of choices for each knob, given the first knob's value. Override this if the
    /// first knob picks a variant that has its own knobs. No count may exceed that in `knobs`.
    fn choices(&self, _first: u16) -> &[usize] {
        self.knobs()
    }

    /// The configuration that is most like `config`, but has another value for the first knob.
    /// Override this along with `choices`, since the other knobs then change their meanings.
    fn moved(&self, config: &[u16], first: u16) -> Config {
        [&[first], &config[1..]].concat()
    }

    /// Returns a configuration's schedule id and outline, or `None` if it is not valid. The id must
    /// be equal for configurations that give the same schedule.
    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)>;
}
