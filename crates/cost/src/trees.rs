//! Gradient-boosted trees.
//!
//! The search refits between rounds of trials that take milliseconds, starting from another
//! model's scores. `forust-ml` has only squared and logistic losses and one base score for all
//! rows; `perpetual` ranks by ListNet, takes no base margin and decides for itself how long to
//! train. So these are our own: complete trees of fixed depth, grown on histograms.

use bytemuck::{Pod, Zeroable};
use fastrand::Rng;

use crate::bins::Column;
use crate::loss::{Example, Loss, Slope};

/// Smaller gains are rounding errors.
const LEAST_GAIN: f32 = 1e-3;
/// The trees that are walked side by side, so that one's loads overlap the others'.
const ABREAST: usize = 8;

/// How a [`Ranker`] is grown.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub loss: Loss,
    pub trees: usize,
    /// At most 7.
    pub depth: usize,
    pub learning_rate: f32,
    /// Added to a node's curvature: it shrinks the leaves that few rows vouch for.
    pub ridge: f32,
    /// The columns that one tree chooses from. Loop features say much the same in many ways.
    pub columns: usize,
    /// The quantiles that a column is cut into, at most 256.
    pub bins: usize,
}

impl Growth {
    /// For the few hundred trials of one search, in a few milliseconds.
    pub const QUICK: Self = Self {
        loss: Loss::Rank,
        trees: 56,
        depth: 4,
        learning_rate: 0.3,
        ridge: 2.0,
        columns: 32,
        bins: 32,
    };

    /// Learns from the examples of each task, which all have as many features.
    pub fn fit(&self, tasks: &[Vec<Example>], rng: &mut Rng) -> Ranker {
        let examples = tasks.concat();
        let mut columns = Column::informative(&examples, self.bins);
        let mut ranker = Ranker { depth: self.depth, nodes: Vec::new() };
        let mut scores: Vec<f32> = examples.iter().map(|example| example.margin).collect();
        for _ in 0..if columns.is_empty() { 0 } else { self.trees } {
            let mut slopes = Vec::with_capacity(scores.len());
            for task in tasks {
                slopes.extend(self.loss.slopes(task, &scores[slopes.len()..][..task.len()], rng));
            }
            rng.shuffle(&mut columns);
            let columns = &columns[..columns.len().min(self.columns)];
            ranker.nodes.extend(self.grow(columns, &slopes, &mut scores));
        }
        ranker
    }

    /// Newton's step for rows that share a leaf.
    fn step(&self, sum: Slope) -> f32 {
        sum.pull / (sum.curvature + self.ridge)
    }

    /// Twice the loss which that step saves.
    fn gain(&self, sum: Slope) -> f32 {
        sum.pull * self.step(sum)
    }

    /// Grows a tree level by level, and adds its output to each row's score.
    fn grow(&self, columns: &[Column], slopes: &[Slope], scores: &mut [f32]) -> Vec<Node> {
        let mut tree = vec![Node { feature: self.depth as u32, value: 0.0 }];
        // Each row's place within the level.
        let mut places = vec![0u8; slopes.len()];
        for level in 0..self.depth {
            let cuts = self.best_cuts(columns, slopes, &places, 1 << level);
            for (row, place) in places.iter_mut().enumerate() {
                let cut = cuts[usize::from(*place)];
                *place = 2 * *place + u8::from(cut.is_some_and(|(own, bin)| own.bins[row] > bin));
            }
            tree.extend(cuts.into_iter().map(|cut| match cut {
                Some((column, bin)) => Node {
                    feature: column.feature as u32,
                    value: column.thresholds[usize::from(bin)],
                },
                None => Node { feature: 0, value: f32::INFINITY },
            }));
        }
        let sums = sums(slopes, &places, 1 << self.depth);
        let leaves: Vec<_> = sums.iter().map(|sum| self.learning_rate * self.step(*sum)).collect();
        for (place, score) in places.iter().zip(scores) {
            *score += leaves[usize::from(*place)];
        }
        tree.extend(leaves.into_iter().map(|value| Node { feature: 0, value }));
        tree
    }

    /// For each node of a level that gains by a split: the column, and the last bin that goes left.
    fn best_cuts<'a>(
        &self,
        columns: &'a [Column],
        slopes: &[Slope],
        places: &[u8],
        nodes: usize,
    ) -> Vec<Option<(&'a Column, u8)>> {
        let totals = sums(slopes, places, nodes);
        let mut gains: Vec<_> = totals.iter().map(|total| self.gain(*total) + LEAST_GAIN).collect();
        let (mut cuts, mut histograms) = (vec![None; nodes], Vec::new());
        for column in columns {
            let width = column.thresholds.len() + 1;
            histograms.clear();
            histograms.resize(nodes * width, Slope::default());
            for ((place, bin), slope) in places.iter().zip(&column.bins).zip(slopes) {
                histograms[usize::from(*place) * width + usize::from(*bin)].add(*slope);
            }
            for (node, histogram) in histograms.chunks(width).enumerate() {
                let mut left = Slope::default();
                for (bin, slope) in histogram[..width - 1].iter().enumerate() {
                    left.add(*slope);
                    let gain = self.gain(left) + self.gain(totals[node].minus(left));
                    if gain > gains[node] {
                        (gains[node], cuts[node]) = (gain, Some((column, bin as u8)));
                    }
                }
            }
        }
        cuts
    }
}

fn sums(slopes: &[Slope], places: &[u8], nodes: usize) -> Vec<Slope> {
    let mut sums = vec![Slope::default(); nodes];
    for (place, slope) in places.iter().zip(slopes) {
        sums[usize::from(*place)].add(*slope);
    }
    sums
}

/// A split, which sends a row to the right if its feature is above the value, or a leaf's value.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Node {
    feature: u32,
    value: f32,
}

/// Scores feature vectors, higher for faster. The default adds nothing to any margin.
#[derive(Clone, Debug, Default)]
pub struct Ranker {
    depth: usize,
    /// One complete tree after another. Node 0 of each holds the depth, node 1 is the root, and
    /// node `n` has children `2n` and `2n + 1`.
    nodes: Vec<Node>,
}

impl Ranker {
    /// What to add to the margin.
    pub fn score(&self, features: &[f32]) -> f32 {
        let size = 2 << self.depth;
        let walk = |trees: &[Node]| {
            let mut places = [1; ABREAST];
            for _ in 0..self.depth {
                for (place, tree) in places.iter_mut().zip(trees.chunks_exact(size)) {
                    let Node { feature, value } = tree[*place];
                    *place = 2 * *place + usize::from(features[feature as usize] > value);
                }
            }
            trees.chunks_exact(size).zip(places).map(|(tree, leaf)| tree[leaf].value).sum::<f32>()
        };
        self.nodes.chunks(ABREAST * size).map(walk).sum()
    }

    pub fn to_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.nodes)
    }

    /// The bytes must come from [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let nodes: Vec<Node> = bytemuck::pod_collect_to_vec(bytes);
        Self { depth: nodes.first().map_or(0, |head| head.feature as usize), nodes }
    }
}
