//! Skips the terms that a test on a remainder makes zero, as in a transposed convolution. Each
//! remainder of the output's position, its phase, then has a dense sum of its own.
//!
//! ```text
//! Y[h] = sum[r < 4](select((h - r) % 2 == 0, X[(h - r) / 2] ?? 0, 0) * W[r])
//!
//! Y[h] = sum[r < 2](X[h / 2 - r] ?? 0 * W[2*r + h % 2])
//! ```

use tunesmith_ir::{Atom, BinaryOp, Expr, Index, ReduceOp, Scalar, Stage, TensorId, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc};

/// Periods are limited because the search for a modular inverse tries every remainder.
const LARGEST_PERIOD: i64 = 64;

/// A test that holds exactly where `axis % period == phase`.
struct PhaseTest {
    axis: Var,
    period: i64,
    phase: Index,
}

pub fn make_dense(scheduled: &mut ScheduledFunc, output: TensorId) -> Result<(), Refusal> {
    scheduled.require_untouched(output)?;
    let (mut stage, constants) = (scheduled.stage(output).clone(), scheduled.constants());
    let Some((ReduceOp::Sum, vars, term)) = stage.body.reduction() else {
        return Err("the stage has no sum".into());
    };
    let (vars, mut term) = (vars.to_vec(), term.clone());
    let (mut conditions, mut count) = (scheduled.conditions[output.0].clone(), 0);
    let has_lookup = term.any(&|node| matches!(node, Expr::Lookup(..)));
    while let Some(PhaseTest { axis, period, phase }) =
        take_test(&mut term, &constants, &|test| solve(test, &stage, &vars)).filter(|_| !has_lookup)
    {
        let extent = stage.axes[axis.0].extent;
        stage.axes[axis.0].extent = extent.div_ceil(period);
        let (ranges, position) = (stage.ranges(), Index::from(axis) * period + phase);
        let value = |var: Var| if var == axis { position.clone() } else { var.into() };
        term.map_indices(&|index| index.substitute(&value, &ranges));
        conditions.iter_mut().for_each(|test| *test = test.substitute(&value, &ranges));
        conditions.push(-position + (extent - 1));
        count += 1;
    }
    if count == 0 {
        return Err("no test on a remainder makes the sum's terms zero".into());
    }
    stage.body.replace_reduction(Expr::Reduce(ReduceOp::Sum, vars, term.into()));
    scheduled.redefine(stage, conditions);
    Ok(())
}

type Solver<'a> = &'a dyn Fn(&Expr) -> Option<PhaseTest>;

/// Finds a test that `solve` accepts and whose failure makes the term zero, and removes it.
fn take_test(term: &mut Expr, constants: &[bool], solve: Solver) -> Option<PhaseTest> {
    let is_constant = |expr: &Expr| expr.reads().iter().all(|read| constants[read.tensor.0]);
    match term {
        Expr::Binary(BinaryOp::Mul, a, b) => {
            let in_first = is_constant(b).then(|| take_test(a, constants, solve)).flatten();
            in_first.or_else(|| is_constant(a).then(|| take_test(b, constants, solve)).flatten())
        }
        Expr::Select(test, yes, no) if matches!(**no, Expr::Const(zero) if zero.bits() == 0) => {
            if let Some(solved) = solve(test) {
                *term = Expr::clone(yes);
                return Some(solved);
            }
            take_conjunct(test, solve).or_else(|| take_test(yes, constants, solve))
        }
        _ => None,
    }
}

/// Removes a test that `solve` accepts from a conjunction.
fn take_conjunct(test: &mut Expr, solve: Solver) -> Option<PhaseTest> {
    let Expr::Binary(BinaryOp::And, a, b) = test else { return None };
    let either = solve(a).map(|solved| (solved, &b)).or_else(|| Some((solve(b)?, &a)));
    if let Some((solved, other)) = either {
        *test = Expr::clone(other);
        return Some(solved);
    }
    take_conjunct(a, solve).or_else(|| take_conjunct(b, solve))
}

/// Solves `(factor * axis + rest) % period == wanted` for the one reduction axis in it.
fn solve(test: &Expr, stage: &Stage, reduced: &[Var]) -> Option<PhaseTest> {
    let Expr::Binary(BinaryOp::Eq, a, b) = test else { return None };
    let ((Expr::Index(index), Expr::Const(Scalar::I64(wanted)))
    | (Expr::Const(Scalar::I64(wanted)), Expr::Index(index))) = (&**a, &**b)
    else {
        return None;
    };
    let [(Atom::Mod(inner, period @ 2..=LARGEST_PERIOD), 1)] = index.terms() else { return None };
    let wanted = wanted.checked_sub(index.constant()).filter(|w| (0..*period).contains(w))?;
    let (of_reduction, rest) = inner.partition(|var| reduced.contains(&var));
    let &[(Atom::Var(axis), factor)] = of_reduction.terms() else { return None };
    let inverse = (-period / 2..=period / 2).find(|n| (n * factor).rem_euclid(*period) == 1)?;
    let phase = ((-rest + wanted) * inverse).mod_floor(*period, &stage.ranges());
    Some(PhaseTest { axis, period: *period, phase })
}
