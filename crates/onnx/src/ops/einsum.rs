//! Einsum. Three or more operands are multiplied two at a time, the cheapest pair first:
//!
//! ```text
//! ij,jk,kl->il    =>    P[i, k] = sum[j](A[i, j] * B[j, k]);  Y[i, l] = sum[k](P[i, k] * C[k, l])
//! ```

use std::collections::BTreeSet;

use tunesmith_ir::einsum::Einsum;
use tunesmith_ir::{Expr, Index, Size, TensorId, Var};

use super::terms::*;
use crate::axes::{Axes, read};
use crate::error::{Error, Result, refuse};
use crate::op_call::{OpCall, OpOutput};

/// Choosing pairs takes time cubic in the operands, so only the first this many are compared.
const MAX_COMPARED: usize = 8;

/// A tensor, and for each of its axes the equation's index, unless the axis is broadcast.
type Factor = (TensorId, Vec<Option<usize>>);

pub fn einsum(call: &mut OpCall) -> Result<OpOutput> {
    let Some(equation) = call.text("equation")? else { refuse!("attribute `equation` is missing") };
    let first = call.input(0, "X0")?;
    let operands =
        (0..call.node.input.len()).map(|at| call.typed(at, &format!("X{at}"), first.dtype));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let shapes: Vec<_> = operands.iter().map(|operand| operand.shape).collect();
    let Einsum { indices, operands: subscripts, output } =
        Einsum::parse_open(&equation, &shapes, &|a, b| call.witness.equal(a, b))
            .map_err(Error::Refused)?;
    let extents: Vec<_> = indices.iter().map(|index| index.extent).collect();
    let mut factors: Vec<Factor> = operands.iter().map(|x| x.id).zip(subscripts).collect();

    let work = |used: BTreeSet<usize>| {
        used.iter().map(|&at| extents[at].typical() as f64).product::<f64>()
    };
    while factors.len() > 2 {
        let pairs = (1..factors.len().min(MAX_COMPARED)).flat_map(|b| (0..b).map(move |a| [a, b]));
        let cost = |pair: &[usize; 2]| work(used_by(pair.map(|at| &factors[at])));
        let [a, b] = pairs.min_by(|x, y| cost(x).total_cmp(&cost(y))).unwrap_or([0, 1]);
        let (second, first) = (factors.remove(b), factors.remove(a));
        let (pair, later) = ([first, second], used_by(&factors));
        let is_kept = |index: &usize| output.contains(index) || later.contains(index);
        let kept: Vec<_> = used_by(&pair).into_iter().filter(is_kept).collect();
        let (axes, body) = contracted(&pair, &kept, &extents);
        let partial = call.stage("Partial", axes, body)?;
        factors.insert(a, (partial, kept.into_iter().map(Some).collect()));
    }
    let (axes, body) = contracted(&factors, &output, &extents);
    call.result(axes, wrapped(body, first.element))
}

fn used_by<'a>(factors: impl IntoIterator<Item = &'a Factor>) -> BTreeSet<usize> {
    factors.into_iter().flat_map(|(_, indices)| indices).flatten().copied().collect()
}

/// The product of the factors, summed over their indices that are not `kept`.
fn contracted(factors: &[Factor], kept: &[usize], extents: &[Size]) -> (Axes, Expr) {
    let mut axes = Axes::new(&kept.iter().map(|&at| extents[at]).collect::<Vec<_>>());
    let mut order = kept.to_vec();
    order.extend(used_by(factors).into_iter().filter(|index| !kept.contains(index)));
    let summed: Vec<_> = order[kept.len()..].iter().map(|&at| axes.bind(extents[at])).collect();
    let subscript = |index: &Option<usize>| {
        order
            .iter()
            .position(|&other| Some(other) == *index)
            .map_or(Index::from(0), |at| Var(at).into())
    };
    let terms =
        factors.iter().map(|(tensor, indices)| read(*tensor, indices.iter().map(subscript)));
    (axes, sum(summed, terms.reduce(|a, b| a * b).expect("an einsum has an operand")))
}
