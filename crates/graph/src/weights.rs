//! Tells trained weights from those of masks, counts and image filters. The sums of those are often
//! exact or of one sign, and must stay so.

use std::collections::{BTreeSet, HashMap};

use tunesmith_ir::interpret::{self, Number};
use tunesmith_ir::{BinaryOp, Expr, Numerics, Read, ReduceOp, Stage, Tensor, TensorId};

use crate::program::{Program, points};

/// Multiples of this count as whole, since a filter like a Gaussian is whole numbers over a power of two.
const UNIT: f64 = 1.0 / 256.0;
/// The elements that are worked out, of weights that are computed at load.
const SAMPLES: usize = 32;
/// Weights that take a longer sum are not sampled, and so are taken to be untrained.
const MOST_TERMS: i64 = 1 << 14;

pub struct Weights<'a> {
    program: &'a Program,
    /// The stages that run at load, each with its position among all stages.
    computed: HashMap<TensorId, (usize, &'a Stage)>,
}

impl<'a> Weights<'a> {
    pub fn new(program: &'a Program, stages: &[&'a Stage]) -> Self {
        let at_load = stages.iter().enumerate().filter(|own| program.is_constant(own.1.output));
        Self { program, computed: at_load.map(|(at, &own)| (own.output, (at, own))).collect() }
    }

    /// What the constant factors of a stage's sum allow.
    pub fn numerics(&self, stage: &Stage) -> Numerics {
        let Some((ReduceOp::Sum, vars, term @ Expr::Binary(BinaryOp::Mul, ..))) =
            stage.body.reduction()
        else {
            return Numerics::Loose;
        };
        let levels = term.factors().into_iter().filter_map(|factor| {
            let Expr::Read(Read { tensor, subscripts, .. }) = factor else { return None };
            let declared = self.program.tensor(*tensor);
            if !self.program.is_constant(*tensor) || self.program.is_constant(stage.output) {
                return None;
            }
            let (stages, stored) = self.sources(*tensor);
            let is_plain = match self.program.stored(*tensor) {
                Some(weights) => is_plain(elements(weights, 0..declared.elements())),
                None => self.sample(stages).is_none_or(|own| is_plain(own.into_iter())),
            };
            // Winograd's algorithm takes a window and channels, and a bank may mix kinds of filters.
            let is_reduced =
                Vec::from_iter(subscripts.iter().map(|at| vars.iter().any(|&var| at.uses(var))));
            let mut banks = stored.into_iter().filter(|own| own.shape() == declared.shape);
            Some(match is_plain {
                true => Numerics::Exact,
                false if vars.len() > 2 && banks.any(|own| has_plain_filter(own, &is_reduced)) => {
                    Numerics::Direct
                }
                false => Numerics::Loose,
            })
        });
        levels.min().unwrap_or(Numerics::Loose)
    }

    /// The stages that lead to a constant, in order, and the stored tensors that they start from.
    fn sources(&self, tensor: TensorId) -> (Vec<&'a Stage>, Vec<&'a Tensor>) {
        let (mut seen, mut pending) = (BTreeSet::from([tensor]), vec![tensor]);
        while let Some(id) = pending.pop() {
            let reads = self.computed.get(&id).into_iter().flat_map(|own| own.1.body.reads());
            pending.extend(reads.map(|read| read.tensor).filter(|&id| seen.insert(id)));
        }
        let mut stages = Vec::from_iter(seen.iter().filter_map(|id| self.computed.get(id)));
        stages.sort_by_key(|own| own.0);
        let stored = seen.into_iter().filter_map(|id| self.program.stored(id));
        (stages.into_iter().map(|own| own.1).collect(), stored.collect())
    }

    /// Scattered elements of what the last stage computes.
    fn sample(&self, stages: Vec<&Stage>) -> Option<Vec<f64>> {
        let terms = |stage: &&Stage| {
            points(&stage.axes, stage.body.reduction().into_iter().flat_map(|own| own.1).copied())
        };
        (stages.iter().map(terms).fold(1, i64::saturating_mul) <= MOST_TERMS).then_some(())?;
        let (mut func, ids) = self.program.function(stages.into_iter().cloned().collect());
        (func.name, func.outputs) = ("sample".into(), vec![func.stages.last()?.output]);
        let arguments = func.arguments().map(|id| self.program.stored(ids[id.0]));
        let arguments = arguments.collect::<Option<Vec<_>>>()?;
        // Steps of the golden ratio fall into no pattern with the rows.
        let count = func.tensor(func.outputs[0]).elements() as f64;
        let position =
            |number: usize| ((number as f64 * 0.618_033_988_75).fract() * count) as usize;
        let positions = Vec::from_iter((0..SAMPLES).map(position));
        let numbers = interpret::evaluate_at(&func, &arguments, 0, &positions).ok()?;
        Some(numbers.into_iter().map(Number::as_f64).collect())
    }
}

fn elements(tensor: &Tensor, positions: impl Iterator<Item = i64>) -> impl Iterator<Item = f64> {
    positions.map(|position| Number::from(tensor.get(position as usize)).as_f64())
}

/// Whether the numbers are all of one sign, or all whole. For trained ones, the first few say no.
fn is_plain(mut numbers: impl Iterator<Item = f64>) -> bool {
    let (mut has_negative, mut has_positive, mut has_fraction) = (false, false, false);
    numbers.all(|number| {
        has_negative |= number < 0.0;
        has_positive |= number > 0.0;
        has_fraction |= (number / UNIT).fract() != 0.0;
        !(has_negative && has_positive && has_fraction)
    })
}

/// Whether the weights of some output are plain, and not all zero.
fn has_plain_filter(bank: &Tensor, is_reduced: &[bool]) -> bool {
    let (mut stride, mut axes) = (1, [Vec::new(), Vec::new()]);
    for (&extent, &is_reduced) in bank.shape().iter().zip(is_reduced).rev() {
        axes[usize::from(is_reduced)].push((extent, stride));
        stride *= extent;
    }
    fn offsets(axes: &[(i64, i64)]) -> impl Iterator<Item = i64> {
        (0..axes.iter().map(|axis| axis.0).product()).map(|number: i64| {
            let digit = |(offset, rest), &(extent, stride): &(i64, i64)| {
                (offset + rest % extent * stride, rest / extent)
            };
            axes.iter().fold((0, number), digit).0
        })
    }
    let [filters, terms] = &axes;
    offsets(filters).any(|first| {
        let filter = || elements(bank, offsets(terms).map(move |offset| first + offset));
        is_plain(filter()) && filter().any(|weight| weight != 0.0)
    })
}
