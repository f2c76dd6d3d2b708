//! Einsum equations, by NumPy's rules, as formulas.
//!
//! ```text
//! bij,bjk->bik    =>    Y[b, i, k] = sum[j](X0[b, i, j] * X1[b, j, k])
//! ```

use tunesmith_ir::einsum::Einsum;

use crate::formula::{Formula, Value, sum};
use crate::{DType, Error, Model, Result};

pub(crate) fn model(equation: &str, shapes: &[&[i64]]) -> Result<Model> {
    if let Some(number) = shapes.iter().position(|shape| shape.iter().any(|&size| size < 1)) {
        let why = format!("operand {number}: the shape {:?} has no elements", shapes[number]);
        return Err(Error::refused(why));
    }
    let Einsum { indices, operands, output } =
        Einsum::parse(equation, shapes).map_err(Error::refused)?;

    let mut formula = Formula::new("einsum");
    let indices: Vec<_> =
        indices.iter().map(|axis| formula.index_below(&axis.name, axis.extent)).collect();
    let reads = operands.iter().zip(shapes).enumerate().map(|(number, (subscripts, &shape))| {
        let subscripts =
            subscripts.iter().map(|at| at.map_or(Value::from(0), |at| indices[at].into()));
        formula.input(&format!("X{number}"), DType::F32, shape).at(subscripts.collect::<Vec<_>>())
    });
    let product = reads.reduce(|a, b| a * b).expect("even an empty equation has one operand");
    let summed = (0..indices.len()).filter(|at| !output.contains(at)).map(|at| indices[at]);
    let summed: Vec<_> = summed.collect();
    let body = if summed.is_empty() { product } else { sum(summed, product) };
    let result = formula.define("Y", output.into_iter().map(|at| indices[at]), body);
    formula.build([result])
}
