//! A search space of schedules, as the search strategies see it.

use tunesmith_ir::outline::Outline;

/// A value for each knob.
pub type Config = Vec<u16>;

/// A space of schedules.
pub trait Problem: Sync {
    /// The number of choices for each knob. Near values should be near in meaning.
    fn knobs(&self) -> &[usize];

    /// The same once the first knob has a value, for a space in which that picks a variant with
    /// knobs of its own. None has more choices than `knobs` gives it.
    fn choices(&self, _first: u16) -> &[usize] {
        self.knobs()
    }

    /// The loops of a configuration, or `None` if it is not valid. The number is equal for
    /// configurations that give the same schedule.
    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)>;
}
