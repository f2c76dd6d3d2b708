//! Quantizes features into a few bins each, so that a tree finds a split in one pass over the rows.

use std::collections::HashSet;

use crate::Example;

/// One column of the training data: a single feature of every example, quantized.
pub struct BinnedFeature {
    pub feature: usize,
    /// The boundaries between bins, in ascending order.
    pub thresholds: Vec<f32>,
    /// For each example, how many thresholds its value is above.
    pub bins: Vec<u8>,
}

impl BinnedFeature {
    /// Quantizes every feature, leaving out those that are constant or that bin the examples
    /// exactly as an earlier one does.
    pub fn informative(examples: &[Example], bins: usize) -> Vec<Self> {
        let width = examples.first().map_or(0, |example| example.features.len());
        let mut seen = HashSet::new();
        (0..width)
            .map(|feature| Self::new(examples, feature, bins))
            .filter(|column| !column.thresholds.is_empty() && seen.insert(column.bins.clone()))
            .collect()
    }

    fn new(examples: &[Example], feature: usize, bins: usize) -> Self {
        let values: Vec<f32> = examples.iter().map(|example| example.features[feature]).collect();
        let mut distinct = values.clone();
        distinct.sort_unstable_by(f32::total_cmp);
        distinct.dedup();
        let gaps = distinct.windows(2).step_by(distinct.len().div_ceil(bins)).take(bins - 1);
        let thresholds: Vec<f32> = gaps.map(|pair| pair[0].midpoint(pair[1])).collect();
        let bin = |value: &f32| thresholds.partition_point(|threshold| value > threshold) as u8;
        Self { feature, bins: values.iter().map(bin).collect(), thresholds }
    }
}
