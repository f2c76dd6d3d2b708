//! Knobs: the choices that make up a space. A configuration has one number for each.

#[derive(Default)]
pub struct Knobs {
    /// The number of choices of each knob.
    pub sizes: Vec<usize>,
    /// The configuration at which coordinate descent starts.
    pub initial: Vec<u16>,
}

pub struct Knob<T> {
    pub position: usize,
    choices: Vec<T>,
}

impl Knobs {
    /// Adds a knob that starts at its first choice. Neighbouring choices should have like effects.
    pub fn add<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Knob<T> {
        self.add_starting_at(choices, |_| true)
    }

    /// Adds a knob that starts at the first choice to pass the test, or else at its first choice.
    pub fn add_starting_at<T>(
        &mut self,
        choices: impl IntoIterator<Item = T>,
        is_initial: impl Fn(&T) -> bool,
    ) -> Knob<T> {
        let choices: Vec<T> = choices.into_iter().take(u16::MAX.into()).collect();
        self.sizes.push(choices.len());
        self.initial.push(choices.iter().position(is_initial).unwrap_or(0) as u16);
        Knob { position: self.sizes.len() - 1, choices }
    }
}

/// The choices for a loop's number of blocks: from 1 to its extent, in growing steps.
pub fn block_counts(extent: i64) -> impl Iterator<Item = i64> {
    let next = |&n: &i64| Some(if n < 8 { n + 1 } else { n + (1 << (n.ilog2() - 1)) });
    let some = std::iter::successors(Some(1), next).take_while(move |&n| n < extent && n <= 4096);
    some.chain([extent])
}

/// A copy of a configuration with one knob changed.
pub fn with_choice(config: &[u16], knob: usize, choice: u16) -> Vec<u16> {
    let mut changed = config.to_vec();
    changed[knob] = choice;
    changed
}

impl<T: Clone> Knob<T> {
    pub fn get(&self, config: &[u16]) -> T {
        self.choices[usize::from(config[self.position])].clone()
    }
}
