//! The tables of Winograd's algorithm for one dimension, by the Cook-Toom construction.
//!
//! A window that moves by two is the sum of two that move by one: its even taps over the even
//! inputs, and its odd taps over the odd ones. Each of these phases gets rows of its own.

use std::sync::Arc;

use tunesmith_ir::{DType, Scalar};

/// The interpolation points, besides infinity. Each further one costs accuracy.
const POINTS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];

/// How a window moves along one dimension.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slide {
    pub taps: i64,
    pub stride: i64,
}

impl Slide {
    /// Stands for the missing dimension of a window that has only one.
    pub const NONE: Self = Self { taps: 1, stride: 1 };

    /// The number of inputs that a tile reads, which is also its number of multiplications.
    pub fn size(self, outputs: i64) -> i64 {
        self.stride * (outputs - 1) + self.taps
    }

    /// The number of points that the longest phase needs, counting infinity.
    pub fn points(self, outputs: i64) -> i64 {
        outputs + self.taps_of(0) - 1
    }

    fn taps_of(self, phase: i64) -> i64 {
        (self.taps - phase + self.stride - 1) / self.stride
    }
}

pub struct TransformTables {
    pub outputs: i64,
    pub size: i64,
    pub taps: i64,
    pub output: Arc<[Scalar]>,
    pub input: Arc<[Scalar]>,
    pub filter: Arc<[Scalar]>,
    /// Tables of integers give this multiple of each output, since they cannot divide.
    pub multiple: i64,
}

/// One multiplication of a phase: the weights of the inputs and of the taps in its two factors, and
/// its weight in each output.
struct Multiplication {
    inputs: Vec<f64>,
    taps: Vec<f64>,
    outputs: Vec<f64>,
    /// What the product must be divided by. Where there is none, the outputs take the multiple, so
    /// that the transformed weights stay small.
    divisor: Option<f64>,
}

fn multiplications(outputs: usize, taps: usize) -> Vec<Multiplication> {
    let size = outputs + taps - 1;
    let unit = |length: usize, at: usize| Vec::from_iter((0..length).map(|i| f64::from(i == at)));
    if taps == 1 {
        let direct = |at| Multiplication {
            inputs: unit(size, at),
            taps: vec![1.0],
            outputs: unit(outputs, at),
            divisor: None,
        };
        return (0..size).map(direct).collect();
    }
    let points = &POINTS[..size - 1];
    let at_point = |j: usize| {
        let others = points.iter().enumerate().filter(|&(at, _)| at != j).map(|(_, &point)| point);
        let vanishing = others.clone().fold(unit(size, 0), |poly, root| {
            (0..size).map(|i| if i == 0 { 0.0 } else { poly[i - 1] } - root * poly[i]).collect()
        });
        // At infinity, only a polynomial's leading coefficient counts.
        let powers = |count: usize| match points.get(j) {
            Some(point) => (0..count).map(|i| point.powi(i as i32)).collect(),
            None => unit(count, count - 1),
        };
        Multiplication {
            inputs: vanishing,
            taps: powers(taps),
            outputs: powers(outputs),
            divisor: points.get(j).map(|point| others.map(|other| point - other).product()),
        }
    };
    (0..size).map(at_point).collect()
}

impl TransformTables {
    pub fn new(outputs: i64, slide: Slide, dtype: DType) -> Self {
        let rows = Vec::from_iter((0..slide.stride).flat_map(|phase| {
            let all = multiplications(outputs as usize, slide.taps_of(phase) as usize);
            all.into_iter().map(move |each| (phase, each))
        }));
        let clears = |multiple: &i64| {
            rows.iter().flat_map(|(_, row)| row.divisor).all(|by| *multiple as f64 % by == 0.0)
        };
        let multiple = if dtype.is_float() { 1 } else { (1..).find(clears).unwrap_or(1) };
        let in_phase = |weights: &[f64], phase: i64, at: i64| match at % slide.stride == phase {
            true => weights[(at / slide.stride) as usize],
            false => 0.0,
        };
        let table = |rows: i64, columns: i64, entry: &dyn Fn(i64, i64) -> f64| {
            let entries = (0..rows * columns).map(|at| entry(at / columns, at % columns));
            entries.map(|entry| Scalar::from_float(dtype, entry)).collect()
        };
        let size = slide.size(outputs);
        Self {
            outputs,
            size,
            taps: slide.taps,
            output: table(outputs, size, &|i, j| {
                let (_, row) = &rows[j as usize];
                row.outputs[i as usize] * row.divisor.map_or(multiple as f64, |_| 1.0)
            }),
            input: table(size, size, &|j, i| {
                let (phase, row) = &rows[j as usize];
                in_phase(&row.inputs, *phase, i)
            }),
            filter: table(size, slide.taps, &|j, r| {
                let (phase, row) = &rows[j as usize];
                let weight = in_phase(&row.taps, *phase, r);
                row.divisor.map_or(weight, |by| weight * multiple as f64 / by)
            }),
            multiple,
        }
    }

    /// The most by which the transforms of integers can enlarge an input, and a weight.
    pub fn gains(&self) -> [i64; 2] {
        [(&self.input, self.size), (&self.filter, self.taps)].map(|(table, columns)| {
            let gain =
                |row: &[Scalar]| row.iter().flat_map(|it| it.as_integer()).map(i64::abs).sum();
            table.chunks(columns as usize).map(gain).max().unwrap_or(0)
        })
    }
}
