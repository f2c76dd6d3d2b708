//! Inlines the stages whose inlining repeats no work.
//!
//! ```text
//! T[i, j] = sum[k](A[i, k] * B[k, j])
//! Y[i, j] = max(T[i, j], 0)              =>    Y[i, j] = max(sum[k](A[i, k] * B[k, j]), 0)
//! ```

use crate::{Expr, Func, Index, Read, Role, Stage, TensorId, Var};

/// One place where a tensor is read.
struct Use<'a> {
    reader: &'a Stage,
    read: &'a Read,
    evaluations: i64,
    in_reduction: bool,
    in_lookup: bool,
}

impl Func {
    /// Prunes and normalizes, then inlines index maps and casts, arithmetic that would run no more
    /// often than it does now, and reductions into their epilogues. What depends only on constants
    /// stays apart from what does not, so that it can run once, at load.
    pub fn fuse_stages(&mut self) {
        self.prune();
        self.normalize();
        // Inlining a broadcast can leave a reduction that no longer depends on all of its axes.
        while self.fuse_in_order() {
            self.normalize();
        }
    }

    /// Producers go first, so that a reduction takes its epilogue before a later stage can.
    fn fuse_in_order(&mut self) -> bool {
        let (before, mut position) = (self.stages.len(), 0);
        while let Some(stage) = self.stages.get(position) {
            if !(self.is_free_to_inline(stage) && self.inline(stage.output).is_ok()) {
                position += 1;
            }
        }
        self.stages.len() < before
    }

    fn is_free_to_inline(&self, producer: &Stage) -> bool {
        let uses = self.uses_of(producer.output);
        let constant = self.constant_tensors();
        let runs_at_load = constant[producer.output.0] && !producer.body.reads().is_empty();
        if runs_at_load && uses.iter().any(|place| !constant[place.reader.output.0]) {
            return false;
        }
        let slows_a_reduction = |place: &Use| {
            place.in_reduction && self.guard(place.read, producer, &place.reader.ranges()).is_some()
        };
        if uses.iter().any(slows_a_reduction) {
            return false;
        }
        match &uses[..] {
            _ if is_copy(&producer.body) => true,
            [only] if producer.body.reduction().is_some() => self.is_epilogue(only),
            [only] => only.evaluations <= self.tensor(producer.output).elements(),
            _ => false,
        }
    }

    fn is_epilogue(&self, place: &Use) -> bool {
        let shape = &self.tensor(place.reader.output).shape;
        let is_own_axis = |(axis, subscript): (usize, &Index)| {
            subscript.as_var() == Some(Var(axis))
                || (shape[axis] == 1 && subscript.as_constant() == Some(0))
        };
        !place.in_lookup
            && place.reader.body.reduction().is_none()
            && self.tensor(place.read.tensor).shape == *shape
            && place.read.subscripts.iter().enumerate().all(is_own_axis)
    }

    /// For each tensor, whether it depends on no input.
    fn constant_tensors(&self) -> Vec<bool> {
        let mut constant: Vec<bool> = self.tensors.iter().map(|t| t.role != Role::Input).collect();
        for stage in &self.stages {
            let varies = |node: &Expr| matches!(node, Expr::Read(read) if !constant[read.tensor.0]);
            constant[stage.output.0] = !stage.body.any(&varies);
        }
        constant
    }

    fn uses_of(&self, tensor: TensorId) -> Vec<Use<'_>> {
        let mut uses = Vec::new();
        for reader in self.stages.iter().filter(|stage| stage.body.reads_from(tensor)) {
            let elements = self.tensor(reader.output).elements();
            let mut pending = vec![(&reader.body, elements, false, false)];
            while let Some((node, mut evaluations, mut in_reduction, mut in_lookup)) = pending.pop()
            {
                match node {
                    Expr::Read(read) if read.tensor == tensor => {
                        uses.push(Use { reader, read, evaluations, in_reduction, in_lookup });
                    }
                    Expr::Reduce(_, vars, _) => {
                        vars.iter().for_each(|var| evaluations *= reader.axes[var.0].extent);
                        in_reduction = true;
                    }
                    Expr::Lookup(..) => in_lookup = true,
                    _ => {}
                }
                pending.extend(node.children().map(|n| (n, evaluations, in_reduction, in_lookup)));
            }
        }
        uses
    }
}

/// Whether the expression only moves or converts a value.
fn is_copy(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(_, operand) => is_copy(operand),
        _ => matches!(expr, Expr::Read(_) | Expr::Const(_)),
    }
}
