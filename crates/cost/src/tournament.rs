//! PolyDL's tournament: a small network predicts the faster of two variants from their working
//! sets. Every pair is compared, and variants are ranked by their number of wins.

use fastrand::Rng;

use crate::layers::{Adam, Dense, sigmoid};
use crate::reuse::{LEVELS, Sizes};

const WIDTHS: [usize; 7] = [2 * LEVELS, 64, 32, 20, 16, 8, 2];
const MAX_WIDTH: usize = 64;
/// With less confidence than this, a game is a draw.
const MIN_WIN_CHANCE: f32 = 0.7;

const BATCH: usize = 64;
const LEARNING_RATE: f32 = 2e-3;

/// The input, and the output of each layer.
type Activations = [[f32; MAX_WIDTH]; WIDTHS.len()];

fn layers() -> Vec<Dense> {
    let mut layer = Dense::first(0, 0);
    let next = |widths: &[usize]| {
        layer = layer.then(widths[0], widths[1]);
        layer
    };
    WIDTHS.windows(2).map(next).collect()
}

pub struct Tournament {
    layers: Vec<Dense>,
    weights: Vec<f32>,
}

impl Tournament {
    /// Loads the shipped weights, which `bench/learn` writes.
    pub fn shipped() -> Self {
        let weights = bytemuck::pod_collect_to_vec(include_bytes!("../shipped/tournament.bin"));
        Self { layers: layers(), weights }
    }

    pub fn to_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.weights)
    }

    /// Trains a network on pairs of variants, each with the faster variant first.
    pub fn fit(pairs: &[[Sizes; 2]], batches: usize, rng: &mut Rng) -> Self {
        let mut model = Self { layers: layers(), weights: Vec::new() };
        model.layers.iter().for_each(|layer| model.weights.extend(layer.initial(2.0, rng)));
        let (mut optimizer, mut gradients) =
            (Adam::new(model.weights.len()), vec![0.0; model.weights.len()]);
        for batch in 0..if pairs.is_empty() { 0 } else { batches } {
            for _ in 0..BATCH {
                let (pair, winner) = (&pairs[rng.usize(..pairs.len())], rng.usize(..2));
                let activations = model.forward(&pair[winner], &pair[1 - winner]);
                let gradient = f32::from(winner == 0) - first_wins(&activations);
                model.backward(&activations, gradient, &mut gradients);
            }
            let rate = LEARNING_RATE * (1.0 - batch as f32 / batches as f32);
            optimizer.step(&mut model.weights, &mut gradients, rate);
        }
        model
    }

    /// The predicted probability that `first` is faster than `second`.
    pub fn chance(&self, first: &Sizes, second: &Sizes) -> f32 {
        first_wins(&self.forward(first, second))
    }

    /// Plays every pair, and returns each variant's number of wins. Draws only break ties: all of
    /// them together count for less than one win.
    pub fn play(&self, variants: &[Sizes]) -> Vec<f32> {
        let (mut wins, draw) = (vec![0.0; variants.len()], 1.0 / variants.len() as f32);
        let points = |chance: f32| if chance >= MIN_WIN_CHANCE { 1.0 } else { draw * chance };
        for first in 0..variants.len() {
            for second in 0..first {
                let chance = self.chance(&variants[first], &variants[second]);
                wins[first] += points(chance);
                wins[second] += points(1.0 - chance);
            }
        }
        wins
    }

    fn forward(&self, first: &Sizes, second: &Sizes) -> Activations {
        let mut activations = [[0.0; MAX_WIDTH]; WIDTHS.len()];
        // As in the paper, sizes are relative to the pair's total. They differ by orders of
        // magnitude, so the inputs are scaled logarithms.
        let total = first.iter().chain(second).sum::<f64>().max(1.0);
        for (input, bytes) in activations[0].iter_mut().zip(first.iter().chain(second)) {
            *input = (bytes / total + 1e-4).log2() as f32 / 3.0 + 2.0;
        }
        for (at, layer) in self.layers.iter().enumerate() {
            let (earlier, later) = activations.split_at_mut(at + 1);
            let output = &mut later[0][..layer.outputs];
            layer.forward(&self.weights, &earlier[at][..WIDTHS[at]], output);
            if at + 1 < self.layers.len() {
                output.iter_mut().for_each(|value| *value = value.max(0.0));
            }
        }
        activations
    }

    fn backward(&self, activations: &Activations, gradient: f32, gradients: &mut [f32]) {
        let mut d_output = vec![gradient, -gradient];
        for (at, layer) in self.layers.iter().enumerate().rev() {
            let (input, mut d_input) = (&activations[at][..WIDTHS[at]], vec![0.0; WIDTHS[at]]);
            layer.backward_weights(gradients, input, &d_output);
            layer.backward_inputs(&self.weights, &mut d_input, &d_output);
            let gated =
                d_input.iter().zip(input).map(|(gradient, &x)| gradient * f32::from(x > 0.0));
            d_output = gated.collect();
        }
    }
}

/// The probability that the first variant wins, by a softmax over the two outputs.
fn first_wins(activations: &Activations) -> f32 {
    let last = activations[WIDTHS.len() - 1];
    sigmoid(last[0] - last[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variant_with_least_in_the_far_levels_wins() {
        let rng = &mut Rng::with_seed(0);
        let cost = |sizes: &Sizes| sizes[2] + 4.0 * sizes[3];
        let mut variant = || [0; LEVELS].map(|_| (10.0 + 12.0 * rng.f64()).exp2());
        let mut pairs: Vec<_> = (0..2000).map(|_| [variant(), variant()]).collect();
        pairs.iter_mut().for_each(|pair| pair.sort_by(|a, b| cost(a).total_cmp(&cost(b))));
        let variants = [[1e4, 1e5, 1e6, 1e6], [1e4, 1e6, 2e3, 2e3], [1e4, 1e4, 1e5, 3e4]];
        let wins = Tournament::fit(&pairs, 300, rng).play(&variants);
        assert_eq!(Vec::from_iter(wins.iter().map(|points| points.floor())), [0.0, 2.0, 1.0]);
    }

    #[test]
    fn the_shipped_weights_fit_the_layers() {
        let shipped = Tournament::shipped();
        assert_eq!(shipped.weights.len(), shipped.layers.last().unwrap().end());
    }
}
