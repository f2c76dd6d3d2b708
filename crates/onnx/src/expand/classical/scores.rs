//! What the models do with their scores: a transform, and the choice of a label.

use std::f64::consts::{PI, SQRT_2};

use tunesmith_ir::Number;

use crate::Keys;
use crate::builder::int;
use crate::element::Element;
use crate::error::Result;
use crate::expand::{Expansion, Wire};

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves out the scores that are zero.
    SoftmaxZero,
    Probit,
}

/// Each transform by name. Their positions are their numbers in `TreeEnsemble`.
pub const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

/// The constant in Winitzki's approximation of the inverse error function, which ONNX Runtime uses.
const WINITZKI: f64 = 0.147;

impl Expansion<'_> {
    pub(super) fn post_transform(&mut self) -> Result<Transform> {
        self.choice("post_transform", &TRANSFORMS)
    }

    pub(super) fn transformed(&mut self, scores: Wire, transform: Transform) -> Wire {
        match transform {
            Transform::None => self.op("Identity", &[scores]),
            Transform::Softmax => self.op("Softmax", &[scores]),
            Transform::Logistic => self.op("Sigmoid", &[scores]),
            Transform::SoftmaxZero => {
                let size = self.op("Abs", &[scores]);
                let counts = self.with_number("Greater", size, 1e-7);
                let left_out = self.with_number("Sub", scores, f64::INFINITY);
                let kept = self.op("Where", &[counts, scores, left_out]);
                self.op("Softmax", &[kept])
            }
            Transform::Probit => self.probit(scores),
        }
    }

    fn probit(&mut self, probability: Wire) -> Wire {
        let doubled = self.with_number("Mul", probability, 2.0);
        let centred = self.with_number("Sub", doubled, 1.0);
        let square = self.op("Mul", &[centred, centred]);
        let rest = self.complement(square);
        let log = self.op("Log", &[rest]);
        let half = self.with_number("Mul", log, 0.5);
        let v = self.with_number("Add", half, 2.0 / (PI * WINITZKI));
        let terms = [self.op("Mul", &[v, v]), self.with_number("Div", log, WINITZKI)];
        let radicand = self.op("Sub", &terms);
        let root = self.op("Sqrt", &[radicand]);
        let square = self.op("Sub", &[root, v]);
        let factors = [self.op("Sqrt", &[square]), self.op("Sign", &[centred])];
        let inverse = self.op("Mul", &factors);
        self.with_number("Mul", inverse, SQRT_2)
    }

    /// One minus a value.
    pub(super) fn complement(&mut self, value: Wire) -> Wire {
        let negated = self.op("Neg", &[value]);
        self.with_number("Add", negated, 1.0)
    }

    pub(super) fn side_by_side(&mut self, columns: &[Wire]) -> Wire {
        self.op_with("Concat", columns, &[int("axis", 1)])
    }

    /// A vector of integers or of strings, from their numbers.
    pub(super) fn key_vector(&mut self, element: Element, numbers: &[i64]) -> Wire {
        self.vector_of(element, numbers.iter().copied().map(Number::I64).collect())
    }

    fn label_at(&mut self, classes: &Keys, position: Wire) -> Wire {
        let (element, numbers) = self.numbers(classes);
        let labels = self.key_vector(element, &numbers);
        self.op("Gather", &[labels, position])
    }

    /// For each row, the first class with the highest score.
    pub(super) fn best_label(&mut self, classes: &Keys, scores: Wire) -> Wire {
        let best = self.op_with("ArgMax", &[scores], &[int("axis", 1), int("keepdims", 0)]);
        self.label_at(classes, best)
    }

    /// For each row of one score, the second class if the score is above `threshold`.
    pub(super) fn binary_label(&mut self, classes: &Keys, score: Wire, threshold: f64) -> Wire {
        let score = self.along("Squeeze", score, &[1], &[]);
        let is_second = self.with_number("Greater", score, threshold);
        let position = self.cast(is_second, Element::Int32);
        self.label_at(classes, position)
    }
}
