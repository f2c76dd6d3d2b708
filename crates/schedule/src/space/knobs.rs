//! Knobs: the choices that make up a space. A configuration has one number for each.

use std::hash::{BuildHasher, Hash};
use std::panic::Location;

use rustc_hash::FxBuildHasher;
use tunesmith_ir::Target;

#[derive(Default)]
pub struct Knobs {
    /// The number of choices of each knob.
    pub sizes: Vec<usize>,
    /// The configuration at which coordinate descent starts.
    pub initial: Vec<u16>,
    meanings: Vec<Meaning>,
    /// A hash of the name of what the next knobs are about, such as a stage or a loop.
    subject: u64,
}

/// What lets another variant's knob be recognised as the same one.
struct Meaning {
    /// The line that added the knob, its subject, and how many such knobs came before it.
    role: (&'static Location<'static>, u64, usize),
    /// A hash of each choice.
    choices: Vec<u64>,
}

pub struct Knob<T> {
    pub position: usize,
    choices: Vec<T>,
}

impl Knobs {
    /// Names what the knobs that follow are about.
    pub fn about(&mut self, subject: impl Hash) -> &mut Self {
        self.subject = FxBuildHasher.hash_one(subject);
        self
    }

    /// Gives each of the other knobs the choice that it has in `config`, if it is one of these.
    pub fn carry(&self, config: &[u16], other: &Self, into: &mut [u16]) {
        for (meaning, &choice) in self.meanings.iter().zip(config).skip(1) {
            let Some(knob) = other.meanings.iter().position(|it| it.role == meaning.role) else {
                continue;
            };
            // A knob with one choice says nothing about what is good.
            let wanted =
                meaning.choices.get(usize::from(choice)).filter(|_| meaning.choices.len() > 1);
            let same = other.meanings[knob].choices.iter().position(|it| Some(it) == wanted);
            into[knob] = same.map_or(into[knob], |choice| choice as u16);
        }
    }

    /// Adds a knob that starts at its first choice. Neighbouring choices should have like effects.
    #[track_caller]
    pub fn add<T: Hash>(&mut self, choices: impl IntoIterator<Item = T>) -> Knob<T> {
        self.add_starting_at(choices, |_| true)
    }

    /// Adds a knob that starts at the first choice to pass the test, or else at its first choice.
    #[track_caller]
    pub fn add_starting_at<T: Hash>(
        &mut self,
        choices: impl IntoIterator<Item = T>,
        is_initial: impl Fn(&T) -> bool,
    ) -> Knob<T> {
        let choices: Vec<T> = choices.into_iter().take(u16::MAX.into()).collect();
        let hashes = choices.iter().map(|choice| FxBuildHasher.hash_one(choice)).collect();
        let (line, subject) = (Location::caller(), self.subject);
        let alike = self.meanings.iter().filter(|it| (it.role.1, it.role.0) == (subject, line));
        self.meanings.push(Meaning { role: (line, subject, alike.count()), choices: hashes });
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

/// Whether the knobs for blocks can be judged one at a time. Many threads need blocks along several
/// dimensions, and trading one for another takes whole scales and several sweeps.
pub fn has_few_threads(target: &Target) -> bool {
    target.threads <= 2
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
