//! Features reduced to a few quantiles each, so that a split is found in one pass over the rows.

use std::collections::HashSet;

use crate::Example;

/// One feature of every example.
pub struct Column {
    pub feature: usize,
    /// Ascending.
    pub thresholds: Vec<f32>,
    /// For each example, how many thresholds its value is above.
    pub bins: Vec<u8>,
}

impl Column {
    /// The columns that are not constant and do not divide the examples as an earlier one does.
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
