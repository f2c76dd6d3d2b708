//! Removes tensors with no elements from a function, since the verifier does not allow them.
//!
//! ```text
//! Y[i < 2] = sum[k < 0](X[i, k]) + B[i]    =>    Y[i < 2] = 0 + B[i]
//! ```

use crate::{Expr, Func, Scalar, TensorId, VerifyError};

impl Func {
    /// Removes the empty tensors, outputs included. Returns each tensor's new id, or `None` for one
    /// that was removed.
    pub fn remove_empty_tensors(&mut self) -> Result<Vec<Option<TensorId>>, VerifyError> {
        let is_empty: Vec<bool> =
            self.tensors.iter().map(|t| t.shape.contains(&0.into())).collect();
        for stage in self.stages.iter_mut().filter(|stage| !is_empty[stage.output.0]) {
            let (axes, output) = (&stage.axes, &self.tensors[stage.output.0]);
            let binds_empty_axis =
                |node: &Expr| node.bound_vars().iter().any(|var| axes[var.0].extent == 0);
            let has_empty_axis = stage.body.any(&binds_empty_axis);
            stage.body.rewrite(&mut |node| match &*node {
                Expr::Reduce(op, _, term) if binds_empty_axis(node) => {
                    *node = Expr::Const(op.identity(term.dtype(&self.tensors)));
                }
                Expr::Read(read) if is_empty[read.tensor.0] => {
                    let zero = Scalar::from_int(self.tensors[read.tensor.0].dtype, 0);
                    *node = Expr::Const(read.fill.unwrap_or(zero));
                }
                _ => {}
            });
            if stage.body.any(&binds_empty_axis) {
                let cause = "it picks an element from an empty axis".into();
                return Err(VerifyError { place: output.name.clone(), cause });
            }
            if has_empty_axis {
                stage.drop_unused_axes(output.shape.len());
            }
        }
        self.outputs.retain(|output| !is_empty[output.0]);
        self.retain_tensors(|id| !is_empty[id.0]);
        let mut numbers = (0..).map(TensorId);
        Ok(is_empty.iter().map(|&gone| if gone { None } else { numbers.next() }).collect())
    }
}
