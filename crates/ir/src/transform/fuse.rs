//! Inlines the stages whose inlining repeats no work.
//!
//! ```text
//! T[i, j] = sum[k](A[i, k] * B[k, j])
//! Y[i, j] = max(T[i, j], 0)              =>    Y[i, j] = max(sum[k](A[i, k] * B[k, j]), 0)
//! ```

use crate::{Expr, Func, Index, Read, Role, Stage, TensorId, Var};

/// One place where a tensor is read.
struct ReadSite<'a> {
    reader: &'a Stage,
    read: &'a Read,
    /// How many times the read is evaluated in a typical call.
    evaluations: i64,
    in_reduction: bool,
    in_lookup: bool,
}

impl Func {
    /// Prunes and normalizes, and then inlines three kinds of stage: index maps and casts,
    /// arithmetic that would run no more often than it does now, and a reduction whose only reader
    /// is its epilogue. A stage that depends only on constants is not inlined into one that depends
    /// on an input, so that it can run once, at load.
    pub fn fuse_stages(&mut self) {
        self.prune();
        self.normalize();
        // Inlining a broadcast can leave a reduction that no longer depends on all of its axes.
        while self.fuse_in_order() {
            self.normalize();
        }
    }

    /// Makes one pass over the stages, and returns whether it inlined any. Producers go first, so
    /// that a reduction is fused with its epilogue before the epilogue is inlined elsewhere.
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
        let sites = self.read_sites(producer.output);
        let constant = self.constant_tensors();
        // A recurrence's steps wait for each other, so a reduction is quicker outside them.
        if producer.body.reduction().is_some() && sites.iter().any(|it| it.reader.is_recurrent()) {
            return false;
        }
        let runs_at_load = constant[producer.output.0] && !producer.body.reads().is_empty();
        if runs_at_load && sites.iter().any(|site| !constant[site.reader.output.0]) {
            return false;
        }
        let slows_a_reduction = |site: &ReadSite| {
            site.in_reduction
                && self.bounds_guard(site.read, producer, &site.reader.ranges()).is_some()
        };
        if sites.iter().any(slows_a_reduction) {
            return false;
        }
        match &sites[..] {
            _ if is_copy(&producer.body) => true,
            [only] if producer.body.reduction().is_some() => self.is_epilogue(only),
            [only] => only.evaluations <= self.tensor(producer.output).elements().typical(),
            _ => false,
        }
    }

    /// Whether the reader is elementwise in the tensor that it reads, and has no reduction itself.
    fn is_epilogue(&self, site: &ReadSite) -> bool {
        let shape = &self.tensor(site.reader.output).shape;
        let is_same_axis = |(axis, subscript): (usize, &Index)| {
            subscript.as_var() == Some(Var(axis))
                || (shape[axis] == 1 && subscript.as_constant() == Some(0))
        };
        !site.in_lookup
            && site.reader.body.reduction().is_none()
            && self.tensor(site.read.tensor).shape == *shape
            && site.read.subscripts.iter().enumerate().all(is_same_axis)
    }

    /// For each tensor, whether it depends on no input.
    fn constant_tensors(&self) -> Vec<bool> {
        let mut constant: Vec<bool> = self.tensors.iter().map(|t| t.role != Role::Input).collect();
        for stage in &self.stages {
            let varies = |node: &Expr| matches!(node, Expr::Read(read) if !constant[read.tensor.0]);
            constant[stage.output.0] = !stage.body.any(&varies) && !stage.is_open();
        }
        constant
    }

    fn read_sites(&self, tensor: TensorId) -> Vec<ReadSite<'_>> {
        let mut sites = Vec::new();
        for reader in self.stages.iter().filter(|stage| stage.body.reads_from(tensor)) {
            let elements = self.tensor(reader.output).elements().typical();
            let mut pending = vec![(&reader.body, elements, false, false)];
            while let Some((node, mut evaluations, mut in_reduction, mut in_lookup)) = pending.pop()
            {
                match node {
                    Expr::Read(read) if read.tensor == tensor => {
                        sites.push(ReadSite { reader, read, evaluations, in_reduction, in_lookup });
                    }
                    Expr::Reduce(_, vars, _) => {
                        vars.iter()
                            .for_each(|var| evaluations *= reader.axes[var.0].extent.typical());
                        in_reduction = true;
                    }
                    Expr::Lookup(..) => in_lookup = true,
                    _ => {}
                }
                pending.extend(node.children().map(|n| (n, evaluations, in_reduction, in_lookup)));
            }
        }
        sites
    }
}

/// Whether the expression only moves or converts a value.
fn is_copy(expr: &Expr) -> bool {
    match expr {
        // A stage that narrows is there to be stored.
        Expr::Cast(dtype, operand) => !dtype.is_narrow() && is_copy(operand),
        _ => matches!(expr, Expr::Read(_) | Expr::Const(_)),
    }
}
