//! Skews a recurrence along two axes, so that each step is a diagonal of independent elements that
//! lie side by side in memory.
//!
//! ```text
//! D[i, j] = f(D[i - 1, j], D[i, j - 1])    =>    D[wave, i] = f(D[wave - 1, i - 1], D[wave - 1, i])
//! ```
//!
//! Here `wave = i + j`. Readers follow, and an output gets a stage `D.waves` that it is a copy of.

use tunesmith_ir::{Axis, BinaryOp, CarriedAxis, Expr, Index, Read, Size, Stage, TensorId, Var};

use crate::scheduled_func::{LoopGuard, Refusal, ScheduledFunc, range_tests};

/// The skew: `wave = slope * outer + inner`, with each axis counted in the direction that it runs.
struct Skew {
    outer: CarriedAxis,
    inner: CarriedAxis,
    extents: [Size; 2],
    slope: i64,
}

/// Counts a position from where its axis starts. Doing that twice gives the position again.
fn forwards(position: Index, axis: CarriedAxis, extent: Size) -> Index {
    if axis.is_backwards { -position + (extent - 1) } else { position }
}

impl Skew {
    fn of(stage: &Stage) -> Result<Self, Refusal> {
        let recurrence = stage.recurrence().ok_or("the stage is no recurrence")?;
        let &[outer, inner, ..] = &recurrence.carried[..] else {
            return Err("the recurrence must run along two axes".into());
        };
        let mut slope = 1;
        for offsets in &recurrence.offsets {
            let along =
                |it: CarriedAxis| offsets[it.axis].map(|n| if it.is_backwards { -n } else { n });
            let both = along(outer).zip(along(inner));
            let (back, aside) =
                both.ok_or("each read must be at a constant distance on both axes")?;
            if back < 0 {
                slope = slope.max(aside.div_euclid(-back) + 1);
            }
        }
        let extents = [outer, inner].map(|carried| stage.axes[carried.axis].extent);
        Ok(Self { outer, inner, extents, slope })
    }

    /// The axes of the waves, and of the positions within one. The second is the later in memory.
    fn axes(&self) -> [usize; 2] {
        [self.outer.axis.min(self.inner.axis), self.outer.axis.max(self.inner.axis)]
    }

    /// Rewrites the stage's reads of the tensor. One that may be outside the inner axis needs a test,
    /// since it would land in another wave.
    fn redirect(&self, stage: &mut Stage, tensor: TensorId) {
        let (ranges, [waves, positions]) = (stage.ranges(), self.axes());
        stage.body.rewrite(&mut |node| {
            let Expr::Read(read @ Read { .. }) = node else { return };
            if read.tensor != tensor {
                return;
            }
            let [outer, inner] =
                [self.outer, self.inner].map(|it| read.subscripts[it.axis].clone());
            read.subscripts[waves] = forwards(outer.clone(), self.outer, self.extents[0])
                * self.slope
                + forwards(inner.clone(), self.inner, self.extents[1]);
            read.subscripts[positions] = outer;
            if let Some(fill) = read.fill {
                let tests = range_tests(&inner, self.extents[1]).into_iter();
                let open = tests.filter(|test| test.bounds(&ranges).lo < 0);
                let holds =
                    open.map(|test| Expr::binary(BinaryOp::Le, Expr::size(0), Expr::Index(test)));
                *node = node.clone().masked(holds, fill);
            }
        });
    }
}

pub fn skew(scheduled: &mut ScheduledFunc, mut tensor: TensorId) -> Result<(), Refusal> {
    scheduled.require_untouched(tensor)?;
    let mut stage = scheduled.stage(tensor).clone();
    let (skew, rank) = (Skew::of(&stage)?, scheduled.func.tensor(tensor).shape.len());
    if !scheduled.fallbacks.is_empty() || !scheduled.conditions[tensor.0].is_empty() {
        return Err("it must come before other algorithms".into());
    }
    if scheduled.func.outputs.contains(&tensor) {
        let (output, axes) = (tensor, stage.axes[..rank].to_vec());
        tensor = scheduled.add_stage(
            output,
            "waves",
            rank,
            stage.axes.clone(),
            stage.body.clone(),
            Vec::new(),
        );
        stage.renumber(|id| if id == output { tensor } else { id });
        let body = Expr::read(tensor, (0..rank).map(|axis| Var(axis).into()).collect());
        scheduled.redefine(Stage { output, axes, body }, Vec::new());
    }
    for reader in scheduled.func.stages.iter_mut().filter(|it| it.output != tensor) {
        skew.redirect(reader, tensor);
    }
    skew.redirect(&mut stage, tensor);

    let ([waves, positions], [outer_extent, inner_extent]) = (skew.axes(), skew.extents);
    let along_outer = forwards(Var(positions).into(), skew.outer, outer_extent) * skew.slope;
    let inner = forwards(Index::from(Var(waves)) - along_outer, skew.inner, inner_extent);
    let extent = (outer_extent - 1) * skew.slope + inner_extent;
    stage.add_axis("wave", extent);
    let wave: Axis = stage.axes.pop().expect("it was just added");
    (stage.axes[positions], stage.axes[waves]) = (stage.axes[skew.outer.axis].clone(), wave);
    let (ranges, value) = (stage.ranges(), |var: Var| match var.0 {
        axis if axis == skew.outer.axis => Var(positions).into(),
        axis if axis == skew.inner.axis => inner.clone(),
        _ => var.into(),
    });
    stage.body.map_indices(&|index| index.substitute(&value, &ranges));

    scheduled.func.tensors[tensor.0].shape =
        stage.axes[..rank].iter().map(|axis| axis.extent).collect();
    scheduled.redefine(stage, Vec::new());
    let tests = range_tests(&inner, inner_extent).map(|test| scheduled.in_loops(tensor, &test));
    let nest = &mut scheduled.nests[tensor.0];
    nest.guards.extend(tests.map(|test| LoopGuard { test, reduces: false }));
    nest.is_changed = true;
    Ok(())
}
