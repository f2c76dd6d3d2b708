//! Gradient-boosted trees with the pairwise rank loss.
//!
//! The search refits between rounds of trials that take milliseconds, starting from another
//! model's scores. `forust-ml` has only squared and logistic losses and one base score for all
//! rows; `perpetual` ranks by ListNet, takes no base margin and decides for itself how long to
//! train. So these are our own: complete trees of fixed depth, grown on histograms.

use fastrand::Rng;

use crate::bins::{BINS, Column};

const TREES: usize = 56;
const DEPTH: usize = 4;
const LEAVES: usize = 1 << DEPTH;
const LEARNING_RATE: f32 = 0.3;
/// Added to a node's curvature: it shrinks the leaves that few pairs vouch for.
const RIDGE: f32 = 2.0;
/// The columns that one tree chooses from. Loop features say much the same in many ways.
const COLUMNS_PER_TREE: usize = 32;
/// The pairs drawn for each row and tree, in place of all of them.
const PAIRS_PER_ROW: usize = 4;
/// Labels closer than this may owe their order to noise, so their pair counts for less.
const CLEAR_GAP: f32 = 0.1;

/// One row to learn from.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    /// As many in every example.
    pub features: &'a [f32],
    /// Speed over the best speed; 0 for a failure.
    pub label: f32,
    /// The score that another model gives. The trees learn what to add to it.
    pub margin: f32,
}

/// Scores feature vectors, higher for faster. The default adds nothing to any margin.
#[derive(Clone, Debug, Default)]
pub struct Ranker {
    trees: Vec<Tree>,
}

impl Ranker {
    pub fn fit(examples: &[Example], rng: &mut Rng) -> Self {
        let mut columns = Column::informative(examples);
        if columns.is_empty() {
            return Self::default();
        }
        let mut scores: Vec<f32> = examples.iter().map(|example| example.margin).collect();
        let boost = |_| {
            let slopes = rank_slopes(examples, &scores, rng);
            rng.shuffle(&mut columns);
            Tree::grow(&columns[..columns.len().min(COLUMNS_PER_TREE)], &slopes, &mut scores)
        };
        Self { trees: (0..TREES).map(boost).collect() }
    }

    /// What to add to the margin. A lead of `d` means odds of `exp(d)` to 1 on being the faster.
    pub fn score(&self, features: &[f32]) -> f32 {
        self.trees.iter().map(|tree| tree.score(features)).sum()
    }
}

/// The loss's derivatives by one score, or their sums over some rows.
#[derive(Clone, Copy, Debug, Default)]
struct Slope {
    /// Minus the first derivative.
    pull: f32,
    curvature: f32,
}

impl Slope {
    fn add(&mut self, other: Self) {
        self.pull += other.pull;
        self.curvature += other.curvature;
    }

    fn minus(self, other: Self) -> Self {
        Self { pull: self.pull - other.pull, curvature: self.curvature - other.curvature }
    }

    /// Newton's step for rows that share a leaf.
    fn step(self) -> f32 {
        self.pull / (self.curvature + RIDGE)
    }

    /// Twice the loss which that step saves.
    fn gain(self) -> f32 {
        self.pull * self.step()
    }
}

/// Differentiates the sum of `log(1 + exp(slower's score - faster's score))` over random pairs.
fn rank_slopes(examples: &[Example], scores: &[f32], rng: &mut Rng) -> Vec<Slope> {
    let mut slopes = vec![Slope::default(); examples.len()];
    for row in 0..examples.len() {
        for _ in 0..PAIRS_PER_ROW {
            let other = rng.usize(..examples.len());
            let gap = examples[row].label - examples[other].label;
            let (faster, slower) = if gap > 0.0 { (row, other) } else { (other, row) };
            let weight = (gap.abs() / CLEAR_GAP).min(1.0);
            let wrong = 1.0 / (1.0 + (scores[faster] - scores[slower]).exp());
            let (pull, curvature) = (weight * wrong, weight * wrong * (1.0 - wrong));
            slopes[faster].add(Slope { pull, curvature });
            slopes[slower].add(Slope { pull: -pull, curvature });
        }
    }
    slopes
}

/// Sends a row to the right if its feature is above the threshold.
#[derive(Clone, Copy, Debug)]
struct Split {
    feature: u32,
    threshold: f32,
}

/// A complete binary tree: node 1 is the root, and node `n` has children `2n` and `2n + 1`.
#[derive(Clone, Debug)]
struct Tree {
    splits: [Split; LEAVES],
    leaves: [f32; LEAVES],
}

impl Tree {
    /// Grows a tree level by level, and adds its output to each row's score.
    fn grow(columns: &[Column], slopes: &[Slope], scores: &mut [f32]) -> Self {
        let mut splits = [Split { feature: 0, threshold: f32::INFINITY }; LEAVES];
        let mut nodes = vec![1u8; slopes.len()];
        for level in 0..DEPTH {
            let cuts = best_cuts(columns, slopes, &nodes, level);
            for (row, node) in nodes.iter_mut().enumerate() {
                let cut = cuts[usize::from(*node)];
                *node =
                    2 * *node + u8::from(cut.is_some_and(|(column, bin)| column.bins[row] > bin));
            }
            for (split, cut) in splits.iter_mut().zip(cuts) {
                if let Some((column, bin)) = cut {
                    let threshold = column.thresholds[usize::from(bin)];
                    *split = Split { feature: column.feature as u32, threshold };
                }
            }
        }
        let mut sums = [Slope::default(); LEAVES];
        for (node, slope) in nodes.iter().zip(slopes) {
            sums[usize::from(*node) - LEAVES].add(*slope);
        }
        let leaves = sums.map(|sum| LEARNING_RATE * sum.step());
        for (node, score) in nodes.iter().zip(scores) {
            *score += leaves[usize::from(*node) - LEAVES];
        }
        Self { splits, leaves }
    }

    fn score(&self, features: &[f32]) -> f32 {
        let leaf = (0..DEPTH).fold(1, |node, _| {
            let Split { feature, threshold } = self.splits[node];
            2 * node + usize::from(features[feature as usize] > threshold)
        });
        self.leaves[leaf - LEAVES]
    }
}

/// For each node of a level that gains by a split: the column, and the last bin that goes left.
fn best_cuts<'a>(
    columns: &'a [Column],
    slopes: &[Slope],
    nodes: &[u8],
    level: usize,
) -> [Option<(&'a Column, u8)>; LEAVES] {
    /// Smaller gains are rounding errors.
    const LEAST_GAIN: f32 = 1e-3;
    let mut totals = [Slope::default(); LEAVES];
    for (node, slope) in nodes.iter().zip(slopes) {
        totals[usize::from(*node)].add(*slope);
    }
    let mut best_gains = totals.map(|total| total.gain() + LEAST_GAIN);
    let mut cuts = [None; LEAVES];
    let mut histograms = [[Slope::default(); BINS]; LEAVES];
    for column in columns {
        for ((node, bin), slope) in nodes.iter().zip(&column.bins).zip(slopes) {
            histograms[usize::from(*node) % LEAVES][usize::from(*bin) % BINS].add(*slope);
        }
        for node in 1 << level..2 << level {
            let histogram = std::mem::take(&mut histograms[node]);
            let mut left = Slope::default();
            for (bin, slope) in histogram[..column.thresholds.len()].iter().enumerate() {
                left.add(*slope);
                let gain = left.gain() + totals[node].minus(left).gain();
                if gain > best_gains[node] {
                    (best_gains[node], cuts[node]) = (gain, Some((column, bin as u8)));
                }
            }
        }
    }
    cuts
}
