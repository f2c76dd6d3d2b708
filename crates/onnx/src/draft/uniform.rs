//! Presumes that an integer tensor has one value throughout, where a request shows that it has.
//!
//! A decoder's lengths are sums over its mask. If the mask is all ones, as it is without padding,
//! they follow from its shape, and its cache can be appended to in place.

use tunesmith_ir::{BinaryOp, DType, Expr, Node, ReduceOp, Shape, Size, TensorId, ValueId};

use super::Draft;
use crate::domain::Uniform;

/// The most nodes between a mask and what is presumed of it.
const MAX_DEPTH: usize = 8;

impl Draft<'_> {
    /// Whether each element of the value equals `wanted`, for all the requests that the segment
    /// will serve. The value must be an input, or follow from inputs that are all ones.
    pub fn presumes_all(&mut self, id: ValueId, wanted: Size) -> bool {
        let mut masks = Vec::new();
        let conditions = match self.request_index_of(id) {
            Some(tensor) => vec![(tensor, wanted)],
            None => match self.given_ones(id, MAX_DEPTH, &mut masks) {
                Some(value) if self.has_elements(&masks) && self.witness.equal(value, wanted) => {
                    masks.into_iter().map(|mask| (mask, 1.into())).collect()
                }
                _ => return false,
            },
        };
        conditions.into_iter().all(|(tensor, value)| {
            self.has_elements(&[tensor]) && {
                let holds = self.live[tensor].array.is_all(self.witness.value(value));
                self.witness.assume_uniform(Uniform { tensor, value, holds });
                holds
            }
        })
    }

    /// Whether the request has these tensors' elements, and not only their shapes.
    fn has_elements(&self, tensors: &[usize]) -> bool {
        tensors.iter().all(|&at| {
            let shape = self.witness.shape_of(at).into_iter().map(|size| self.witness.value(size));
            shape.eq(self.live[at].array.shape().iter().copied())
        })
    }

    /// What each element is if the inputs that it follows from, which join `masks`, are all ones.
    fn given_ones(&self, id: ValueId, depth: usize, masks: &mut Vec<usize>) -> Option<Size> {
        let value = self.graph.value(id);
        matches!(value.dtype, DType::I32 | DType::I64).then_some(())?;
        if let Some(tensor) = &value.data {
            return (value.shape.elements() == 1)
                .then(|| tensor.get(0).as_integer())?
                .map(Size::from);
        }
        if let Some(index) = self.request_index_of(id) {
            masks.push(index);
            return Some(1.into());
        }
        let Node { func, inputs, .. } = &self.graph.nodes[*self.producers.get(&id)?];
        let [stage] = &func.stages[..] else { return None };
        let depth = depth.checked_sub(1)?;
        let mut read = |tensor: TensorId| {
            self.given_ones(inputs[func.arguments().position(|it| it == tensor)?], depth, masks)
        };
        let extents = Vec::from_iter(stage.axes.iter().map(|axis| axis.extent));
        uniform(&stage.body, &extents, &mut read)
    }
}

/// The value of an expression that has the same at every point.
fn uniform(
    expr: &Expr,
    extents: &[Size],
    read: &mut dyn FnMut(TensorId) -> Option<Size>,
) -> Option<Size> {
    let mut of = |operand| uniform(operand, extents, read);
    match expr {
        Expr::Binary(BinaryOp::Add, a, b) => Some(of(a)? + of(b)?),
        Expr::Binary(BinaryOp::Sub, a, b) => Some(of(a)? - of(b)?),
        Expr::Cast(DType::I32 | DType::I64, operand) => of(operand),
        Expr::Reduce(ReduceOp::Sum, vars, term) => {
            Some(vars.iter().fold(of(term)?, |sum, var| sum * extents[var.0]))
        }
        Expr::Read(whole) if whole.fill.is_none() => read(whole.tensor),
        Expr::Const(value) => value.as_integer().map(Size::from),
        _ => None,
    }
}
