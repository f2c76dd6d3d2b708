//! What a schedule depends on: a task's loops, and how its reductions walk through memory.
//!
//! Tasks with one nest may differ in their epilogues, in their arithmetic, and in how an axis of one
//! element is indexed. So records outlive a change in how the importer writes an activation, say.

use tunesmith_ir::{Axis, Index, ReduceOp, Stage, TensorId, language};
use tunesmith_store::TaskText;

#[derive(Debug, PartialEq)]
pub struct LoopSignature(Vec<Loops>);

/// Those of one stage.
#[derive(Debug, PartialEq)]
struct Loops {
    output: Storage,
    axes: Vec<Axis>,
    reduction: Option<(ReduceOp, Vec<Access>)>,
}

/// A tensor's name, its shape and, unless the schedule chooses it, its layout.
type Storage = (String, Vec<i64>, Option<String>);

/// A read, with its subscripts.
type Access = (Storage, Vec<Index>);

impl LoopSignature {
    pub fn is_shared(first: &TaskText, second: &TaskText) -> bool {
        Self::of(first).is_some_and(|own| Some(own) == Self::of(second))
    }

    /// `None` if the text cannot be read, or if nothing is reduced: then all of the work is epilogue.
    fn of(text: &TaskText) -> Option<Self> {
        let func = language::parse(&text.expression).ok()?;
        let storage = |id: TensorId| {
            let tensor = func.tensor(id);
            let mut layouts = text.layouts.split(", ").filter_map(|own| own.split_once(' '));
            let layout = layouts.find(|own| own.0 == tensor.name).map(|own| own.1.to_owned());
            (tensor.name.clone(), tensor.shape.clone(), layout)
        };
        let loops = |stage: &Stage| {
            let ranges = stage.ranges();
            let reduction = stage.body.reduction().map(|(op, _, term)| {
                let reads = term.reads().into_iter().map(|read| {
                    let subscripts = read.subscripts.iter().map(|own| own.simplify(&ranges));
                    (storage(read.tensor), subscripts.collect())
                });
                (op, reads.collect())
            });
            Loops { output: storage(stage.output), axes: stage.axes.clone(), reduction }
        };
        let stages = Vec::from_iter(func.stages.iter().map(loops));
        stages.iter().any(|own| own.reduction.is_some()).then_some(Self(stages))
    }

    /// A piece of text that every expression with the same nest has, such as `Y0[i < 8, j < 4]`. It
    /// rules most others out without parsing them.
    pub fn mark(text: &TaskText) -> &str {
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
        assert_eq!(LoopSignature::mark(&original), "Y0[i < 1, j < 8]");
        let nest = |old, new| LoopSignature::of(&with(old, new)).unwrap();
        for (old, new) in [("max", "min"), ("+ W1[j]", "* tanh(X0[i, j])"), ("X0[i,", "X0[0,")] {
            assert_eq!(nest(old, new), nest("", ""), "{new}");
        }
        for (old, new) in
            [("W0[j, r]", "W0[r, j]"), ("8", "16"), ("X0 [0 1", "X0 [1 0"), ("sum", "min")]
        {
            assert_ne!(nest(old, new), nest("", ""), "{new}");
        }
        assert_eq!(LoopSignature::of(&with("sum[r < 8](X0[i, r] * W0[j, r])", "X0[i, j]")), None);
    }
}
