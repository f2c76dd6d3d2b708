//! The tables of Winograd's algorithm for one dimension, by the Cook-Toom construction.

use std::sync::Arc;

use tunesmith_ir::{DType, Scalar};

/// The interpolation points, besides infinity. More points would lose too much accuracy.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 2.0, -2.0];
pub const TAPS: i64 = 3;

pub struct TransformTables {
    pub outputs: i64,
    /// The number of inputs that a tile reads, which is also its number of multiplications.
    pub size: i64,
    pub output: Arc<[Scalar]>,
    pub input: Arc<[Scalar]>,
    pub filter: Arc<[Scalar]>,
    /// Tables of integers give this multiple of each output, since they cannot divide.
    pub multiple: i64,
}

impl TransformTables {
    pub fn new(outputs: i64, dtype: DType) -> Self {
        let size = (outputs + TAPS - 1) as usize;
        let points = &POINTS[..size - 1];
        let others = |j: usize| {
            points.iter().enumerate().filter(move |&(at, _)| at != j).map(|(_, &point)| point)
        };
        let divisor = |j: usize| others(j).map(|other| points[j] - other).product::<f64>();
        let clears = |multiple: &i64| (0..size - 1).all(|j| *multiple as f64 % divisor(j) == 0.0);
        let multiple = if dtype.is_float() { 1 } else { (1..).find(clears).unwrap_or(1) };
        // At infinity, only a polynomial's leading coefficient counts. That row leaves the multiple
        // to the outputs, so that the transformed weights stay small.
        let output = |i: usize, j: usize| match points.get(j) {
            Some(point) => point.powi(i as i32),
            None => f64::from(i as i64 == outputs - 1) * multiple as f64,
        };
        let filter = |j: usize, r: usize| match points.get(j) {
            Some(point) => point.powi(r as i32) * multiple as f64 / divisor(j),
            None => f64::from(r as i64 == TAPS - 1),
        };
        let vanishing = |j: usize| {
            others(j).fold(
                (0..size).map(|i| f64::from(i == 0)).collect(),
                |poly: Vec<f64>, root| {
                    (0..size)
                        .map(|i| if i == 0 { 0.0 } else { poly[i - 1] } - root * poly[i])
                        .collect()
                },
            )
        };
        let table = |rows: usize, columns: usize, entry: &dyn Fn(usize, usize) -> f64| {
            let entries = (0..rows * columns).map(|at| entry(at / columns, at % columns));
            entries.map(|entry| Scalar::from_float(dtype, entry)).collect()
        };
        let polynomials: Vec<_> = (0..size).map(vanishing).collect();
        Self {
            outputs,
            size: size as i64,
            output: table(outputs as usize, size, &output),
            input: table(size, size, &|j, i| polynomials[j][i]),
            filter: table(size, TAPS as usize, &filter),
            multiple,
        }
    }

    /// The most by which the transforms of integers can enlarge an input, and a weight.
    pub fn gains(&self) -> [i64; 2] {
        [(&self.input, self.size), (&self.filter, TAPS)].map(|(table, columns)| {
            let gain =
                |row: &[Scalar]| row.iter().flat_map(|it| it.as_integer()).map(i64::abs).sum();
            table.chunks(columns as usize).map(gain).max().unwrap_or(0)
        })
    }
}
