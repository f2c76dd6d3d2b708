//! Lets stages with different thread loops share one kernel. The kernel has a single thread loop, and
//! each stage's own become digits of it.

use tunesmith_ir::loops::Stmt;
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{Index, Interval, Var};

use super::only_if;
use crate::lower::bases::Bases;
use crate::scheduled_func::iterations;

/// Rewrites a stage's statements, and their bases, over the kernel's `thread`.
pub fn onto_thread(
    mut body: Vec<Stmt>,
    loops: &[Loop],
    thread: Var,
    ranges: &[Interval],
    bases: &mut Bases,
) -> Vec<Stmt> {
    let digit = |(at, each): (usize, &Loop)| {
        let above = Index::from(thread).div_floor(iterations(&loops[at + 1..]), ranges);
        (each.var, above.mod_floor(each.extent, ranges))
    };
    let digits = Vec::from_iter(loops.iter().enumerate().map(digit));
    let value = |var| digits.iter().find(|(own, _)| *own == var).map(|(_, digit)| digit);
    let change = |index: &Index| index.substitute_some(&value, ranges);
    bases.rewrite(change);
    rewrite_tests(&mut body, &change);
    match iterations(loops) {
        count if count == ranges[thread.0].count() => body,
        count => with_idle_threads(body, &(-Index::from(thread) + (count - 1))),
    }
}

fn rewrite_tests(body: &mut [Stmt], change: &impl Fn(&Index) -> Index) {
    for statement in body {
        match statement {
            Stmt::If { test, then, otherwise } => {
                *test = change(test);
                [then, otherwise].into_iter().for_each(|arm| rewrite_tests(arm, change));
            }
            Stmt::For { body, .. } | Stmt::Tile { body, .. } | Stmt::Flagged(body) => {
                rewrite_tests(body, change)
            }
            Stmt::Block(_) | Stmt::Sync(_) => {}
        }
    }
}

fn synchronizes(statement: &Stmt) -> bool {
    match statement {
        Stmt::Sync(_) => true,
        Stmt::Block(_) => false,
        Stmt::If { then, otherwise, .. } => then.iter().chain(otherwise).any(synchronizes),
        Stmt::For { body, .. } | Stmt::Tile { body, .. } | Stmt::Flagged(body) => {
            body.iter().any(synchronizes)
        }
    }
}

/// Makes the threads for which `is_active` is negative skip everything but the barriers.
fn with_idle_threads(body: Vec<Stmt>, is_active: &Index) -> Vec<Stmt> {
    let guard = |mut statement: Stmt| {
        if !synchronizes(&statement) {
            return only_if(is_active.clone(), vec![statement]);
        }
        let inner = match &mut statement {
            Stmt::If { then, otherwise, .. } => vec![then, otherwise],
            Stmt::For { body, .. } | Stmt::Tile { body, .. } | Stmt::Flagged(body) => vec![body],
            Stmt::Block(_) | Stmt::Sync(_) => Vec::new(),
        };
        inner.into_iter().for_each(|it| *it = with_idle_threads(std::mem::take(it), is_active));
        statement
    };
    body.into_iter().map(guard).collect()
}
