//! Reduces in two stages, so that threads can share a reduction and no chain of sums grows long.
//!
//! ```text
//! Y[] = sum[r < 10](X[r])   split_reduction r 4   Y.partial[part < 3] = sum[r < 4](X[4*part + r])
//!                                                 Y[] = sum[part](Y.partial[part])
//! ```

use tunesmith_ir::{Expr, Index, Stage, TensorId, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc};

/// Returns the new stage.
pub fn split(
    scheduled: &mut ScheduledFunc,
    output: TensorId,
    name: &str,
    terms: i64,
) -> Result<TensorId, Refusal> {
    scheduled.require_untouched(output)?;
    let mut stage = scheduled.stage(output).clone();
    let (op, vars, term) = stage.body.reduction().ok_or("the stage has no reduction")?;
    let &axis = (vars.iter().find(|var| stage.axes[var.0].name == name))
        .ok_or_else(|| format!("the stage's reduction does not run over {name}"))?;
    let extent = stage.axes[axis.0].extent;
    if !(1..extent.most()).contains(&terms) {
        return Err(format!("a part must have from 1 to {} terms", extent.most() - 1));
    }
    let (vars, mut term) = (vars.to_vec(), term.clone());
    let part = stage.add_axis("part", extent.div_ceil(terms));

    // The new stage has the same axes, with the parts moved to the front.
    let moved = |var: Var| Var(var.0 + 1);
    let mut partial = Stage { body: Expr::float(0.0), ..stage.clone() };
    partial.axes[axis.0].extent = terms.into();
    partial.axes.rotate_right(1);
    let (ranges, position) = (partial.ranges(), Index::from(Var(0)) * terms + moved(axis));
    let value = |var: Var| if var == axis { position.clone() } else { moved(var).into() };
    let in_partial = |index: &Index| index.substitute(&value, &ranges);
    term.map_indices(&in_partial);
    term.rewrite(&mut |node| {
        if let Expr::Lookup(var, ..) = node {
            *var = moved(*var);
        }
    });
    let mut conditions: Vec<_> = scheduled.conditions[output.0].iter().map(in_partial).collect();
    conditions.push(-position + (extent - 1));
    let rank = scheduled.func.tensor(output).shape.len();
    let body = Expr::Reduce(op, vars.into_iter().map(moved).collect(), term.into());
    let partial = scheduled.add_stage(output, "partial", rank + 1, partial.axes, body, conditions);

    let subscripts = [part].into_iter().chain((0..rank).map(Var)).map(Index::from).collect();
    stage.body.replace_reduction(Expr::Reduce(
        op,
        vec![part],
        Expr::read(partial, subscripts).into(),
    ));
    scheduled.redefine(stage, Vec::new());
    Ok(partial)
}
