//! Tells trained weights from untrained ones, such as masks, counts and image filters. Sums over
//! untrained weights are often exact or of one sign, and inexact rewrites must not spoil that.

use std::collections::{BTreeSet, HashMap};

use tunesmith_ir::interpret::{self, Number};
use tunesmith_ir::{BinaryOp, Expr, Index, Numerics, Read, ReduceOp, Stage, Tensor, TensorId};

use crate::expr::points;
use crate::stage_graph::StageGraph;

/// Multiples of this count as whole numbers, since a filter such as a Gaussian consists of integers
/// divided by a power of two.
const UNIT: f64 = 1.0 / 256.0;
/// How many elements are evaluated to classify weights that are computed at load.
const SAMPLES: usize = 32;
/// Weights that need more terms than this per element are not sampled, and count as untrained.
const MAX_TERMS: i64 = 1 << 14;

/// Classifies the constants of a graph as trained or untrained.
pub struct Weights<'a> {
    graph: &'a StageGraph,
    /// The stages that run at load, each with its position among all stages.
    computed: HashMap<TensorId, (usize, &'a Stage)>,
    /// The stages that would run at load if the open sizes were fixed.
    open: HashMap<TensorId, &'a Stage>,
}

impl<'a> Weights<'a> {
    pub fn new(graph: &'a StageGraph, stages: &[&'a Stage], independent: &[bool]) -> Self {
        let at_load =
            stages.iter().enumerate().filter(|(_, stage)| graph.is_constant(stage.output));
        let computed = at_load.map(|(at, &stage)| (stage.output, (at, stage))).collect();
        let is_open = |id: TensorId| independent[id.0] && !graph.is_constant(id);
        let open = stages.iter().map(|&stage| (stage.output, stage)).filter(|&(id, _)| is_open(id));
        Self { graph, computed, open: open.collect() }
    }

    /// The loosest numerics that the constant factors of a stage's sum allow.
    pub fn numerics(&self, stage: &Stage) -> Numerics {
        let Some((ReduceOp::Sum, vars, term @ Expr::Binary(BinaryOp::Mul, ..))) =
            stage.body.reduction()
        else {
            return Numerics::Loose;
        };
        if self.graph.is_constant(stage.output) || self.open.contains_key(&stage.output) {
            return Numerics::Loose;
        }
        let levels = term.factors().into_iter().filter_map(|factor| {
            let Expr::Read(Read { tensor, subscripts, .. }) = factor else { return None };
            // An open slice is as trained as its source. Other open tensors cannot be sampled.
            let mut tensor = tensor;
            while let Some(stage) = self.open.get(tensor) {
                let Expr::Read(source) = &stage.body else { return Some(Numerics::Exact) };
                tensor = &source.tensor;
            }
            let declared =
                Some(self.graph.tensor(*tensor)).filter(|_| self.graph.is_constant(*tensor))?;
            let (stages, stored) = self.sources(*tensor);
            let is_untrained = match self.graph.stored(*tensor) {
                Some(weights) => {
                    looks_untrained(elements(weights, 0..declared.elements().typical()))
                }
                None => {
                    self.sample(stages).is_none_or(|sample| looks_untrained(sample.into_iter()))
                }
            };
            // Winograd's algorithm applies to sums over channels and a window. There each filter is
            // checked too, since a bank may mix trained and untrained ones.
            let slides = |at: &Index| at.terms().len() > 1 && vars.iter().any(|&var| at.uses(var));
            let has_window = term.reads().iter().any(|read| read.subscripts.iter().any(slides));
            let is_reduced =
                Vec::from_iter(subscripts.iter().map(|at| vars.iter().any(|&var| at.uses(var))));
            let mut banks = stored.into_iter().filter(|bank| {
                declared.shape == bank.shape() && bank.shape().len() == subscripts.len()
            });
            Some(match is_untrained {
                true => Numerics::Exact,
                false
                    if (vars.len() > 2 || vars.len() == 2 && has_window)
                        && banks.any(|bank| has_untrained_filter(bank, &is_reduced)) =>
                {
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
            let reads =
                self.computed.get(&id).into_iter().flat_map(|(_, stage)| stage.body.reads());
            pending.extend(reads.map(|read| read.tensor).filter(|&id| seen.insert(id)));
        }
        let mut stages = Vec::from_iter(seen.iter().filter_map(|id| self.computed.get(id)));
        stages.sort_by_key(|(position, _)| *position);
        let stored = seen.into_iter().filter_map(|id| self.graph.stored(id));
        (stages.into_iter().map(|&(_, stage)| stage).collect(), stored.collect())
    }

    /// Evaluates scattered elements of the last stage's output.
    fn sample(&self, stages: Vec<&Stage>) -> Option<Vec<f64>> {
        let terms = |stage: &&Stage| {
            points(
                &stage.axes,
                stage.body.reduction().into_iter().flat_map(|(_, vars, _)| vars).copied(),
            )
        };
        (stages.iter().map(terms).fold(1, i64::saturating_mul) <= MAX_TERMS).then_some(())?;
        let (mut func, ids) = self.graph.function(stages.into_iter().cloned().collect());
        (func.name, func.outputs) = ("sample".into(), vec![func.stages.last()?.output]);
        let arguments = func.arguments().map(|id| self.graph.stored(ids[id.0]));
        let arguments = arguments.collect::<Option<Vec<_>>>()?;
        // Stepping by the golden ratio keeps the positions from lining up with rows or columns.
        let count = func.tensor(func.outputs[0]).elements().typical() as f64;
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

/// Whether the numbers are all of one sign, or all whole. For trained weights this stops after the
/// first few.
fn looks_untrained(mut numbers: impl Iterator<Item = f64>) -> bool {
    let (mut has_negative, mut has_positive, mut has_fraction) = (false, false, false);
    numbers.all(|number| {
        has_negative |= number < 0.0;
        has_positive |= number > 0.0;
        has_fraction |= (number / UNIT).fract() != 0.0;
        !(has_negative && has_positive && has_fraction)
    })
}

/// Whether the filter of some output channel looks untrained and is not all zero. `is_reduced`
/// marks the axes of `bank` that the sum runs over.
fn has_untrained_filter(bank: &Tensor, is_reduced: &[bool]) -> bool {
    let (mut stride, mut axes) = (1, [Vec::new(), Vec::new()]);
    for (&extent, &is_reduced) in bank.shape().iter().zip(is_reduced).rev() {
        axes[usize::from(is_reduced)].push((extent, stride));
        stride *= extent;
    }
    fn offsets(axes: &[(i64, i64)]) -> impl Iterator<Item = i64> {
        (0..axes.iter().map(|(extent, _)| extent).product()).map(|number: i64| {
            let digit = |(offset, rest), &(extent, stride): &(i64, i64)| {
                (offset + rest % extent * stride, rest / extent)
            };
            axes.iter().fold((0, number), digit).0
        })
    }
    let [filters, terms] = &axes;
    let (terms, size) = (Vec::from_iter(offsets(terms)), bank.dtype().bits() / 8);
    offsets(filters).any(|first| {
        let positions = || terms.iter().map(move |offset| first + offset);
        // Pruning leaves many filters of zeros, which are far quicker to tell by their bytes.
        let is_zero =
            |at: i64| bank.bytes()[at as usize * size..][..size].iter().all(|&it| it == 0);
        let filter = || elements(bank, positions());
        !(size > 0 && positions().all(is_zero))
            && looks_untrained(filter())
            && filter().any(|weight| weight != 0.0)
    })
}
