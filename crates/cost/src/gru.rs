//! AutoTVM's TreeGRU: a recurrent network that reads the tree of loops from the roots down.
//!
//! Each loop's hidden state is scattered over a few slots with softmax weights, the slots are
//! summed over the loops, and a linear layer gives the score.

use fastrand::Rng;
use tunesmith_ir::outline::{Loop, Outline};

use crate::analysis::{OPERANDS, operands};
use crate::footprint::{Footprints, iterations};
use crate::layers::{Adam, Dense, sigmoid};
use crate::{Example, Loss, usual_stride};

/// The size of the hidden state. It is a quarter of the paper's, since a trial here takes only
/// milliseconds and the model must keep up.
const WIDTH: usize = 32;
const SLOTS: usize = 8;
const KINDS: usize = 8;
/// The number of features of one loop, which AutoTVM calls its context.
const CONTEXT: usize = 4 + KINDS + 3 * OPERANDS;

/// This layer and the next give the inputs of the reset gate, the update gate and the new state.
const FROM_CONTEXT: Dense = Dense::first(CONTEXT, 3 * WIDTH);
const FROM_PARENT: Dense = FROM_CONTEXT.then(WIDTH, 3 * WIDTH);
const SCATTER: Dense = FROM_PARENT.then(WIDTH, SLOTS);
/// The last layer is linear, so it may be applied to each state before the sum.
const READ_OUT: Dense = SCATTER.then(WIDTH, SLOTS);

const BATCH: usize = 16;
const BATCHES_PER_FIT: usize = 40;
const LEARNING_RATE: f32 = 0.01;

type HiddenState = [f32; WIDTH];

/// The activations of one loop, which the forward pass saves for the backward pass.
struct LoopActivations {
    parent: Option<usize>,
    parent_state: HiddenState,
    reset: HiddenState,
    update: HiddenState,
    /// The parent's part in the new state, before the reset gate.
    carried: HiddenState,
    new: HiddenState,
    state: HiddenState,
    shares: [f32; SLOTS],
    values: [f32; SLOTS],
    score: f32,
}

pub struct TreeGru {
    weights: Vec<f32>,
    optimizer: Adam,
}

impl TreeGru {
    /// Makes a network with random weights. It scores everything 0 until it has been fitted.
    pub fn new(rng: &mut Rng) -> Self {
        let mut weights = Vec::new();
        for (layer, gain) in
            [(FROM_CONTEXT, 2.0), (FROM_PARENT, 1.0), (SCATTER, 1.0), (READ_OUT, 0.0)]
        {
            weights.extend(layer.initial(gain, rng));
        }
        Self { optimizer: Adam::new(weights.len()), weights }
    }

    /// Encodes the tree of loops. Each loop has the position of its parent (negative for a root),
    /// followed by its context. A loop that several nests share has its context in the first.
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

    /// Scores a tree from [`describe`](Self::describe). The caller adds the base margin.
    pub fn score(&self, tree: &[f32]) -> f32 {
        self.forward(tree).iter().map(|step| step.score).sum()
    }

    /// Continues training from the current weights.
    pub fn fit(&mut self, examples: &[Example], loss: Loss, rng: &mut Rng) {
        let mut gradients = vec![0.0; self.weights.len()];
        for _ in 0..BATCHES_PER_FIT.min(examples.len().saturating_sub(1)) {
            let batch = rng.choose_multiple(examples.iter().copied(), BATCH);
            let passes: Vec<_> =
                batch.iter().map(|example| self.forward(example.features)).collect();
            let total = |(example, steps): (&Example, &Vec<LoopActivations>)| {
                example.margin + steps.iter().map(|step| step.score).sum::<f32>()
            };
            let scores: Vec<_> = batch.iter().zip(&passes).map(total).collect();
            let derivatives = loss.derivatives(&batch, &scores, rng);
            for ((example, steps), row) in batch.iter().zip(&passes).zip(derivatives) {
                self.backward(example.features, steps, row.neg_gradient, &mut gradients);
            }
            self.optimizer.step(&mut self.weights, &mut gradients, LEARNING_RATE);
        }
    }

    fn forward(&self, tree: &[f32]) -> Vec<LoopActivations> {
        let mut steps: Vec<LoopActivations> = Vec::with_capacity(tree.len() / (1 + CONTEXT));
        for node in tree.chunks_exact(1 + CONTEXT) {
            let parent = (node[0] >= 0.0).then_some(node[0] as usize);
            let parent_state = parent.map_or([0.0; WIDTH], |at| steps[at].state);
            let (mut from_context, mut from_parent) = ([[0.0; WIDTH]; 3], [[0.0; WIDTH]; 3]);
            FROM_CONTEXT.forward(&self.weights, &node[1..], from_context.as_flattened_mut());
            FROM_PARENT.forward(&self.weights, &parent_state, from_parent.as_flattened_mut());
            let gate = |at: usize| array_of(|i| sigmoid(from_context[at][i] + from_parent[at][i]));
            let (reset, update, carried) = (gate(0), gate(1), from_parent[2]);
            let new = array_of(|i| {
                2.0 * sigmoid(2.0 * (from_context[2][i] + reset[i] * carried[i])) - 1.0
            });
            let state = array_of(|i| new[i] + update[i] * (parent_state[i] - new[i]));

            let (mut shares, mut values) = ([0.0; SLOTS], [0.0; SLOTS]);
            SCATTER.forward(&self.weights, &state, &mut shares);
            READ_OUT.forward(&self.weights, &state, &mut values);
            let largest = shares.into_iter().fold(f32::MIN, f32::max);
            let shares = shares.map(|share| (share - largest).exp());
            let total: f32 = shares.iter().sum();
            let shares = shares.map(|share| share / total);
            let score = shares.iter().zip(values).map(|(share, value)| share * value).sum();
            steps.push(LoopActivations {
                parent,
                parent_state,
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

    /// Adds to `gradients` the derivative of the score by each weight, times `gradient`.
    fn backward(
        &self,
        tree: &[f32],
        steps: &[LoopActivations],
        gradient: f32,
        gradients: &mut [f32],
    ) {
        let mut d_states = vec![[0.0; WIDTH]; steps.len()];
        for (at, (step, node)) in steps.iter().zip(tree.chunks_exact(1 + CONTEXT)).enumerate().rev()
        {
            let LoopActivations {
                parent_state,
                reset,
                update,
                carried,
                new,
                state,
                shares,
                values,
                score,
                ..
            } = step;
            let mut d_state = d_states[at];
            let d_values = shares.map(|share| gradient * share);
            let d_shares: [f32; SLOTS] = array_of(|slot| d_values[slot] * (values[slot] - score));
            for (layer, d_output) in [(READ_OUT, d_values), (SCATTER, d_shares)] {
                layer.backward_weights(gradients, state, &d_output);
                layer.backward_inputs(&self.weights, &mut d_state, &d_output);
            }
            let d_new: HiddenState =
                array_of(|i| d_state[i] * (1.0 - update[i]) * (1.0 - new[i] * new[i]));
            let d_reset = array_of(|i| d_new[i] * carried[i] * reset[i] * (1.0 - reset[i]));
            let d_update = array_of(|i| {
                d_state[i] * (parent_state[i] - new[i]) * update[i] * (1.0 - update[i])
            });
            let d_from_parent = [d_reset, d_update, array_of(|i| d_new[i] * reset[i])];
            FROM_CONTEXT.backward_weights(
                gradients,
                &node[1..],
                [d_reset, d_update, d_new].as_flattened(),
            );
            FROM_PARENT.backward_weights(gradients, parent_state, d_from_parent.as_flattened());
            if let Some(parent) = step.parent {
                let d_parent = &mut d_states[parent];
                *d_parent = array_of(|i| d_parent[i] + d_state[i] * update[i]);
                FROM_PARENT.backward_inputs(&self.weights, d_parent, d_from_parent.as_flattened());
            }
        }
    }
}

fn array_of<const N: usize>(value: impl FnMut(usize) -> f32) -> [f32; N] {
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
        let mut gradients = vec![0.0; gru.weights.len()];
        gru.backward(&tree, &gru.forward(&tree), 1.0, &mut gradients);
        for at in (0..gradients.len()).step_by(7) {
            let mut moved = |by: f32| {
                gru.weights[at] += by;
                gru.score(&tree)
            };
            let difference = (moved(0.01) - moved(-0.02)) / 0.02;
            moved(0.01);
            assert!(
                (difference - gradients[at]).abs() < 2e-4,
                "{at}: {difference} {}",
                gradients[at]
            );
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
            .map(|tree| Example { features: tree, label: speed(tree), margin: 0.0 })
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
