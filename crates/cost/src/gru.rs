//! AutoTVM's TreeGRU: a recurrent network that reads the tree of loops from the roots down.
//!
//! Each loop's hidden state is scattered over a few slots with softmax weights, the slots are summed
//! over the loops, and a linear layer gives the score.

use fastrand::Rng;
use tunesmith_ir::outline::{Loop, Outline};

use crate::features::{OPERANDS, operands};
use crate::footprint::{Footprints, iterations};
use crate::layers::{Adam, Dense, sigmoid};
use crate::{Example, Loss, usual_stride};

/// A quarter of the paper's width, since a trial here takes only milliseconds.
const WIDTH: usize = 32;
const SLOTS: usize = 8;
const KINDS: usize = 8;
const CONTEXT: usize = 4 + KINDS + 3 * OPERANDS;

/// The reset gate, the update gate and the new state, from the context and from the parent's state.
const FROM_CONTEXT: Dense = Dense::first(CONTEXT, 3 * WIDTH);
const FROM_PARENT: Dense = FROM_CONTEXT.then(WIDTH, 3 * WIDTH);
const SCATTER: Dense = FROM_PARENT.then(WIDTH, SLOTS);
/// The last layer is linear, so it may be applied to each state before the sum.
const READ_OUT: Dense = SCATTER.then(WIDTH, SLOTS);

const BATCH: usize = 16;
const BATCHES_PER_FIT: usize = 40;
const LEARNING_RATE: f32 = 0.01;

type State = [f32; WIDTH];

/// What the forward pass leaves of one loop.
struct Step {
    parent: Option<usize>,
    before: State,
    reset: State,
    update: State,
    /// The parent's part in the new state, before the reset gate.
    carried: State,
    new: State,
    state: State,
    shares: [f32; SLOTS],
    values: [f32; SLOTS],
    score: f32,
}

pub struct TreeGru {
    weights: Vec<f32>,
    optimizer: Adam,
}

impl TreeGru {
    /// It scores everything 0 until it has been fitted.
    pub fn new(rng: &mut Rng) -> Self {
        let mut weights = Vec::new();
        for (layer, gain) in
            [(FROM_CONTEXT, 2.0), (FROM_PARENT, 1.0), (SCATTER, 1.0), (READ_OUT, 0.0)]
        {
            weights.extend(layer.initial(gain, rng));
        }
        Self { optimizer: Adam::new(weights.len()), weights }
    }

    /// For each loop, the position of its parent (negative for none) and its context. A loop that
    /// several nests share has the context of the first.
    pub fn describe(outline: &Outline) -> Box<[f32]> {
        let (mut nodes, mut tree) = (Vec::<(Option<usize>, Loop)>::new(), Vec::new());
        let log = |value: f64| (1.0 + value).log2() as f32 / 8.0;
        for nest in &outline.nests {
            let (footprints, mut parent) = (Footprints::new(nest, outline.ranges.len()), None);
            for (depth, &each) in footprints.loops.iter().enumerate().rev() {
                if let Some(shared) = nodes.iter().position(|&node| node == (parent, each)) {
                    parent = Some(shared);
                    continue;
                }
                let (inside, outside) = footprints.loops.split_at(depth + 1);
                let (inside, outside) = (iterations(inside), iterations(outside));
                tree.push(parent.map_or(-1.0, |at| at as f32));
                tree.extend([each.extent as f64, inside, outside].map(log));
                tree.push(f32::from(each.reduces));
                tree.extend((0..KINDS).map(|kind| f32::from(kind == each.kind as usize)));
                for operand in operands(nest) {
                    tree.extend(operand.map_or([0.0; 3], |at| {
                        let touched = footprints.at(depth + 1)[at].elements;
                        let stride = usual_stride(&nest.accesses[at].offset, each.var);
                        [touched, inside / touched, stride].map(log)
                    }));
                }
                nodes.push((parent, each));
                parent = Some(nodes.len() - 1);
            }
        }
        tree.into()
    }

    /// What to add to the margin of a tree from [`describe`](Self::describe).
    pub fn score(&self, tree: &[f32]) -> f32 {
        self.forward(tree).iter().map(|step| step.score).sum()
    }

    /// Goes on from the weights that it has.
    pub fn fit(&mut self, examples: &[Example], loss: Loss, rng: &mut Rng) {
        let mut pulls = vec![0.0; self.weights.len()];
        for _ in 0..BATCHES_PER_FIT.min(examples.len().saturating_sub(1)) {
            let batch = rng.choose_multiple(examples.iter().copied(), BATCH);
            let passes: Vec<_> = batch.iter().map(|own| self.forward(own.features)).collect();
            let total = |(example, steps): (&Example, &Vec<Step>)| {
                example.margin + steps.iter().map(|step| step.score).sum::<f32>()
            };
            let scores: Vec<_> = batch.iter().zip(&passes).map(total).collect();
            let slopes = loss.slopes(&batch, &scores, rng);
            for ((example, steps), slope) in batch.iter().zip(&passes).zip(slopes) {
                self.backward(example.features, steps, slope.pull, &mut pulls);
            }
            self.optimizer.step(&mut self.weights, &mut pulls, LEARNING_RATE);
        }
    }

    fn forward(&self, tree: &[f32]) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::with_capacity(tree.len() / (1 + CONTEXT));
        for node in tree.chunks_exact(1 + CONTEXT) {
            let parent = (node[0] >= 0.0).then_some(node[0] as usize);
            let before = parent.map_or([0.0; WIDTH], |at| steps[at].state);
            let (mut own, mut inherited) = ([[0.0; WIDTH]; 3], [[0.0; WIDTH]; 3]);
            FROM_CONTEXT.forward(&self.weights, &node[1..], own.as_flattened_mut());
            FROM_PARENT.forward(&self.weights, &before, inherited.as_flattened_mut());
            let gate = |at: usize| each(|i| sigmoid(own[at][i] + inherited[at][i]));
            let (reset, update, carried) = (gate(0), gate(1), inherited[2]);
            let new = each(|i| 2.0 * sigmoid(2.0 * (own[2][i] + reset[i] * carried[i])) - 1.0);
            let state = each(|i| new[i] + update[i] * (before[i] - new[i]));

            let (mut shares, mut values) = ([0.0; SLOTS], [0.0; SLOTS]);
            SCATTER.forward(&self.weights, &state, &mut shares);
            READ_OUT.forward(&self.weights, &state, &mut values);
            let largest = shares.into_iter().fold(f32::MIN, f32::max);
            let shares = shares.map(|share| (share - largest).exp());
            let total: f32 = shares.iter().sum();
            let shares = shares.map(|share| share / total);
            let score = shares.iter().zip(values).map(|(share, value)| share * value).sum();
            steps.push(Step {
                parent,
                before,
                reset,
                update,
                carried,
                new,
                state,
                shares,
                values,
                score,
            });
        }
        steps
    }

    /// Adds `pull` times the score's derivatives to `pulls`.
    fn backward(&self, tree: &[f32], steps: &[Step], pull: f32, pulls: &mut [f32]) {
        let mut on_states = vec![[0.0; WIDTH]; steps.len()];
        for (at, (step, node)) in steps.iter().zip(tree.chunks_exact(1 + CONTEXT)).enumerate().rev()
        {
            let Step { before, reset, update, carried, new, state, shares, values, score, .. } =
                step;
            let mut on_state = on_states[at];
            let on_values = shares.map(|share| pull * share);
            let on_shares: [f32; SLOTS] = each(|slot| on_values[slot] * (values[slot] - score));
            for (layer, on_output) in [(READ_OUT, on_values), (SCATTER, on_shares)] {
                layer.pull_weights(pulls, state, &on_output);
                layer.pull_inputs(&self.weights, &mut on_state, &on_output);
            }
            let on_new: State = each(|i| on_state[i] * (1.0 - update[i]) * (1.0 - new[i] * new[i]));
            let on_reset = each(|i| on_new[i] * carried[i] * reset[i] * (1.0 - reset[i]));
            let on_update =
                each(|i| on_state[i] * (before[i] - new[i]) * update[i] * (1.0 - update[i]));
            let on_inherited = [on_reset, on_update, each(|i| on_new[i] * reset[i])];
            FROM_CONTEXT.pull_weights(
                pulls,
                &node[1..],
                [on_reset, on_update, on_new].as_flattened(),
            );
            FROM_PARENT.pull_weights(pulls, before, on_inherited.as_flattened());
            if let Some(parent) = step.parent {
                let on_parent = &mut on_states[parent];
                *on_parent = each(|i| on_parent[i] + on_state[i] * update[i]);
                FROM_PARENT.pull_inputs(&self.weights, on_parent, on_inherited.as_flattened());
            }
        }
    }
}

fn each<const N: usize>(value: impl FnMut(usize) -> f32) -> [f32; N] {
    std::array::from_fn(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A root with two branches.
    fn tree(rng: &mut Rng) -> Vec<f32> {
        let node = |parent| [vec![parent], (0..CONTEXT).map(|_| rng.f32()).collect()].concat();
        [-1.0, 0.0, 1.0, 0.0].into_iter().flat_map(node).collect()
    }

    #[test]
    fn the_derivatives_agree_with_differences() {
        let rng = &mut Rng::with_seed(1);
        let (mut gru, tree) = (TreeGru::new(rng), tree(rng));
        gru.weights.iter_mut().for_each(|weight| *weight += 0.4 * (rng.f32() - 0.5));
        let mut pulls = vec![0.0; gru.weights.len()];
        gru.backward(&tree, &gru.forward(&tree), 1.0, &mut pulls);
        for at in (0..pulls.len()).step_by(7) {
            let mut moved = |by: f32| {
                gru.weights[at] += by;
                gru.score(&tree)
            };
            let difference = (moved(0.01) - moved(-0.02)) / 0.02;
            moved(0.01);
            assert!((difference - pulls[at]).abs() < 2e-4, "{at}: {difference} {}", pulls[at]);
        }
    }

    #[test]
    fn it_learns_what_depends_on_a_loop_and_its_parent() {
        let rng = &mut Rng::with_seed(2);
        let trees: Vec<_> = (0..800).map(|_| tree(rng)).collect();
        let speed = |tree: &[f32]| 0.1 + tree[1] * tree[1 + CONTEXT + 2];
        let (seen, unseen) = trees.split_at(400);
        let examples: Vec<_> = seen
            .iter()
            .map(|own| Example { features: own, label: speed(own), margin: 0.0 })
            .collect();
        let mut gru = TreeGru::new(rng);
        (0..8).for_each(|_| gru.fit(&examples, Loss::Rank, rng));
        let agrees = |pair: &&[Vec<f32>]| {
            (gru.score(&pair[0]) < gru.score(&pair[1])) == (speed(&pair[0]) < speed(&pair[1]))
        };
        let right = unseen.chunks(2).filter(agrees).count();
        assert!(right > 150, "{right} of 200");
    }
}
