//! Gradient-boosted trees.
//!
//! The search refits between rounds of trials that take milliseconds, starting from another
//! model's scores. `forust-ml` has only squared and logistic losses and one base score for all
//! rows; `perpetual` ranks by ListNet, takes no base margin and decides for itself how long to
//! train. So these are our own: complete trees of fixed depth, grown on histograms.

use bytemuck::{Pod, Zeroable};
use fastrand::Rng;

use crate::bins::BinnedFeature;
use crate::loss::{Derivatives, Example, Loss};

/// A split must gain more than this, since smaller gains are rounding errors.
const MIN_GAIN: f32 = 1e-3;
/// The number of trees that are walked in lockstep, so that their loads overlap.
const INTERLEAVED_TREES: usize = 8;

/// The hyperparameters for training a [`Ranker`].
#[derive(Clone, Copy, Debug)]
pub struct BoostingParams {
    pub loss: Loss,
    pub trees: usize,
    /// The depth of every tree, at most 7.
    pub depth: usize,
    pub learning_rate: f32,
    /// L2 regularization: it is added to a node's hessian, and shrinks the leaves with few rows.
    pub ridge: f32,
    /// The number of features sampled for each tree. A few are enough, since many are redundant.
    pub columns: usize,
    /// The number of bins that each feature is quantized into, at most 256.
    pub bins: usize,
}

impl BoostingParams {
    /// Settings that fit the few hundred trials of one search in a few milliseconds.
    pub const QUICK: Self = Self {
        loss: Loss::Rank,
        trees: 56,
        depth: 4,
        learning_rate: 0.3,
        ridge: 2.0,
        columns: 32,
        bins: 32,
    };

    /// Fits trees to the examples, which are grouped by task. All must have the same number of
    /// features.
    pub fn fit(&self, tasks: &[Vec<Example>], rng: &mut Rng) -> Ranker {
        self.boost(&tasks.concat(), rng, |scores, rng| {
            let mut derivatives = Vec::with_capacity(scores.len());
            for task in tasks {
                let scores = &scores[derivatives.len()..][..task.len()];
                derivatives.extend(self.loss.derivatives(task, scores, rng));
            }
            derivatives
        })
    }

    /// Fits trees to any loss, given its derivatives at the examples' scores.
    pub(crate) fn boost(
        &self,
        examples: &[Example],
        rng: &mut Rng,
        derivatives_at: impl Fn(&[f32], &mut Rng) -> Vec<Derivatives>,
    ) -> Ranker {
        let mut columns = BinnedFeature::informative(examples, self.bins);
        let mut ranker = Ranker { depth: self.depth, nodes: Vec::new() };
        let mut scores: Vec<f32> = examples.iter().map(|example| example.margin).collect();
        for _ in 0..if columns.is_empty() { 0 } else { self.trees } {
            let derivatives = derivatives_at(&scores, rng);
            rng.shuffle(&mut columns);
            let columns = &columns[..columns.len().min(self.columns)];
            ranker.nodes.extend(self.grow(columns, &derivatives, &mut scores));
        }
        ranker
    }

    /// Newton's step for rows that share a leaf.
    fn newton_step(&self, sum: Derivatives) -> f32 {
        sum.neg_gradient / (sum.hessian + self.ridge)
    }

    /// Twice the reduction in loss from that Newton step.
    fn gain(&self, sum: Derivatives) -> f32 {
        sum.neg_gradient * self.newton_step(sum)
    }

    /// Grows a tree level by level, and adds its output to each row's score.
    fn grow(
        &self,
        columns: &[BinnedFeature],
        derivatives: &[Derivatives],
        scores: &mut [f32],
    ) -> Vec<TreeNode> {
        let mut tree = vec![TreeNode { feature: self.depth as u32, value: 0.0 }];
        // The position of each row's node within the current level.
        let mut positions = vec![0u8; derivatives.len()];
        for level in 0..self.depth {
            let splits = self.best_splits(columns, derivatives, &positions, 1 << level);
            for (row, position) in positions.iter_mut().enumerate() {
                let split = splits[usize::from(*position)];
                *position = 2 * *position
                    + u8::from(split.is_some_and(|(column, bin)| column.bins[row] > bin));
            }
            tree.extend(splits.into_iter().map(|split| match split {
                Some((column, bin)) => TreeNode {
                    feature: column.feature as u32,
                    value: column.thresholds[usize::from(bin)],
                },
                None => TreeNode { feature: 0, value: f32::INFINITY },
            }));
        }
        let sums = sum_by_node(derivatives, &positions, 1 << self.depth);
        let leaves: Vec<_> =
            sums.iter().map(|sum| self.learning_rate * self.newton_step(*sum)).collect();
        for (position, score) in positions.iter().zip(scores) {
            *score += leaves[usize::from(*position)];
        }
        tree.extend(leaves.into_iter().map(|value| TreeNode { feature: 0, value }));
        tree
    }

    /// Finds the best split for each node of a level, as a column and the last bin that goes left.
    /// It is `None` where no split gains enough.
    fn best_splits<'a>(
        &self,
        columns: &'a [BinnedFeature],
        derivatives: &[Derivatives],
        positions: &[u8],
        nodes: usize,
    ) -> Vec<Option<(&'a BinnedFeature, u8)>> {
        let totals = sum_by_node(derivatives, positions, nodes);
        let mut gains: Vec<_> = totals.iter().map(|total| self.gain(*total) + MIN_GAIN).collect();
        let (mut splits, mut histograms) = (vec![None; nodes], Vec::new());
        for column in columns {
            let width = column.thresholds.len() + 1;
            histograms.clear();
            histograms.resize(nodes * width, Derivatives::default());
            for ((position, bin), row) in positions.iter().zip(&column.bins).zip(derivatives) {
                histograms[usize::from(*position) * width + usize::from(*bin)].add(*row);
            }
            for (node, histogram) in histograms.chunks(width).enumerate() {
                let mut left = Derivatives::default();
                for (bin, sum) in histogram[..width - 1].iter().enumerate() {
                    left.add(*sum);
                    let gain = self.gain(left) + self.gain(totals[node].minus(left));
                    if gain > gains[node] {
                        (gains[node], splits[node]) = (gain, Some((column, bin as u8)));
                    }
                }
            }
        }
        splits
    }
}

fn sum_by_node(derivatives: &[Derivatives], positions: &[u8], nodes: usize) -> Vec<Derivatives> {
    let mut sums = vec![Derivatives::default(); nodes];
    for (position, row) in positions.iter().zip(derivatives) {
        sums[usize::from(*position)].add(*row);
    }
    sums
}

/// A split, which sends a row to the right if its feature is above the value, or a leaf's value.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct TreeNode {
    feature: u32,
    value: f32,
}

/// Scores feature vectors, higher for faster. The default adds nothing to any margin.
#[derive(Clone, Debug, Default)]
pub struct Ranker {
    depth: usize,
    /// One complete tree after another. Node 0 of each holds the depth, node 1 is the root, and
    /// node `n` has children `2n` and `2n + 1`.
    nodes: Vec<TreeNode>,
}

impl Ranker {
    /// The sum of the trees' outputs. The caller adds the base margin.
    pub fn score(&self, features: &[f32]) -> f32 {
        let size = 2 << self.depth;
        let walk = |trees: &[TreeNode]| {
            let mut positions = [1; INTERLEAVED_TREES];
            for _ in 0..self.depth {
                for (position, tree) in positions.iter_mut().zip(trees.chunks_exact(size)) {
                    let TreeNode { feature, value } = tree[*position];
                    *position = 2 * *position + usize::from(features[feature as usize] > value);
                }
            }
            trees
                .chunks_exact(size)
                .zip(positions)
                .map(|(tree, leaf)| tree[leaf].value)
                .sum::<f32>()
        };
        self.nodes.chunks(INTERLEAVED_TREES * size).map(walk).sum()
    }

    pub fn to_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.nodes)
    }

    /// The bytes must come from [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let nodes: Vec<TreeNode> = bytemuck::pod_collect_to_vec(bytes);
        Self { depth: nodes.first().map_or(0, |head| head.feature as usize), nodes }
    }
}
