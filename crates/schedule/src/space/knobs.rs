//! Knobs: the choices that make up a space. A configuration has one number for each.

#[derive(Default)]
pub struct Knobs {
    pub sizes: Vec<usize>,
    /// Where a search for a good rule-of-thumb configuration begins.
    pub initial: Vec<u16>,
}

pub struct Knob<T> {
    pub position: usize,
    choices: Vec<T>,
}

impl Knobs {
    /// Neighbouring choices should be near in meaning. The first is the initial one.
    pub fn add<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Knob<T> {
        self.add_starting_at(choices, |_| true)
    }

    /// The initial choice is the first that passes the test, if any does.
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

/// Into how many blocks to cut a loop: from one, in growing steps, to one for each iteration.
pub fn block_counts(extent: i64) -> impl Iterator<Item = i64> {
    let next = |&n: &i64| Some(if n < 8 { n + 1 } else { n + (1 << (n.ilog2() - 1)) });
    let some = std::iter::successors(Some(1), next).take_while(move |&n| n < extent && n <= 4096);
    some.chain([extent])
}

impl<T: Clone> Knob<T> {
    pub fn get(&self, config: &[u16]) -> T {
        self.choices[usize::from(config[self.position])].clone()
    }
}
