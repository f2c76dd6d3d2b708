//! What a schedule depends on: a task's loops, and how its reductions walk through memory.
//!
//! Tasks with the same signature can share schedules, though they may differ in their epilogues,
//! their arithmetic, and how they index an axis of extent 1. So records outlive a change in how the
//! importer writes an activation, say.

use std::cell::LazyCell;

use tunesmith_ir::{Axis, DType, Index, ReduceOp, Size, Stage, TensorId, language};
use tunesmith_store::TaskText;

#[derive(Debug, PartialEq)]
pub struct LoopSignature(Vec<StageLoops>);

/// One stage's output, its loops, and the reads inside its reduction.
#[derive(Debug, PartialEq)]
struct StageLoops {
    output: StoredTensor,
    axes: Vec<Axis>,
    reduction: Option<(ReduceOp, Vec<TensorRead>)>,
}

/// A tensor's name, its shape and, unless the schedule chooses it, its layout.
type StoredTensor = (String, Vec<Size>, Option<String>);

/// A read, with its subscripts, and its type if that is narrow and so has instructions of its own.
type TensorRead = (StoredTensor, Vec<Index>, Option<DType>);

impl LoopSignature {
    /// A test of whether another task has the same signature as this one.
    pub fn matcher(task: &TaskText) -> impl Fn(&TaskText) -> bool {
        // The task is parsed once at most, and not at all if nothing is compared with it.
        let signature = LazyCell::new(|| Self::of(task));
        move |other| signature.is_some() && *signature == Self::of(other)
    }

    /// Returns `None` if the text does not parse, or if the task has no reduction. Such a task is
    /// all epilogue, so a signature would say nothing about its work.
    fn of(text: &TaskText) -> Option<Self> {
        let func = language::parse(&text.expression).ok()?;
        let storage = |id: TensorId| {
            let tensor = func.tensor(id);
            let mut layouts = text.layouts.split(", ").filter_map(|entry| entry.split_once(' '));
            let layout =
                layouts.find(|(name, _)| *name == tensor.name).map(|(_, text)| text.to_owned());
            (tensor.name.clone(), tensor.shape.clone(), layout)
        };
        let loops = |stage: &Stage| {
            let ranges = stage.ranges();
            let reduction = stage.body.reduction().map(|(op, _, term)| {
                let reads = term.reads().into_iter().map(|read| {
                    let subscripts = read.subscripts.iter().map(|index| index.simplify(&ranges));
                    let narrow = Some(func.tensor(read.tensor).dtype).filter(|it| it.is_narrow());
                    (storage(read.tensor), subscripts.collect(), narrow)
                });
                (op, reads.collect())
            });
            StageLoops { output: storage(stage.output), axes: stage.axes.clone(), reduction }
        };
        let stages = Vec::from_iter(func.stages.iter().map(loops));
        stages.iter().any(|stage| stage.reduction.is_some()).then_some(Self(stages))
    }

    /// A piece of text that every expression with the same signature contains, such as
    /// `Y0[i < 8, j < 4]`. Searching for it rules out most tasks without parsing them.
    pub fn search_text(text: &TaskText) -> &str {
        let mut stages = text.expression.lines().filter_map(|line| line.split_once(" = "));
        stages.next_back().map_or("", |(left, _)| left.trim_start())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_epilogue_does_not_count_but_loops_and_layouts_do() {
        let expression = "def f(X0: f32[1, 8], W0: const f32[8, 8], W1: const f32[8]) -> Y0 {
            Y0[i < 1, j < 8] = max(sum[r < 8](X0[i, r] * W0[j, r]) + W1[j], 0.0)
        }";
        let with = |old: &str, new: &str| TaskText {
            expression: expression.replace(old, new),
            layouts: "X0 [0 1], W0 [0 1], W1 [0], Y0 [0 1]".replace(old, new),
        };
        let original = with("", "");
        assert_eq!(LoopSignature::search_text(&original), "Y0[i < 1, j < 8]");
        let signature = |old, new| LoopSignature::of(&with(old, new)).unwrap();
        for (old, new) in [("max", "min"), ("+ W1[j]", "* tanh(X0[i, j])"), ("X0[i,", "X0[0,")] {
            assert_eq!(signature(old, new), signature("", ""), "{new}");
        }
        for (old, new) in
            [("W0[j, r]", "W0[r, j]"), ("8", "16"), ("X0 [0 1", "X0 [1 0"), ("sum", "min")]
        {
            assert_ne!(signature(old, new), signature("", ""), "{new}");
        }
        assert_eq!(LoopSignature::of(&with("sum[r < 8](X0[i, r] * W0[j, r])", "X0[i, j]")), None);
    }
}
