//! Translates einsum equations into formulas, by NumPy's rules.
//!
//! ```text
//! bij,bjk->bik    =>    Y[b, i, k] = sum[j](X0[b, i, j] * X1[b, j, k])
//! ```

use tunesmith_ir::einsum::Einsum;

use crate::{Error, Result};

/// Returns the formula's text. Only the equation's single letters are copied into it, so the caller
/// cannot inject other text.
pub fn to_formula(equation: &str, shapes: &[&[i64]]) -> Result<String> {
    if let Some(number) = shapes.iter().position(|shape| shape.iter().any(|&size| size < 1)) {
        let why = format!("operand {number}: the shape {:?} has no elements", shapes[number]);
        return Err(Error::refused(why));
    }
    let Einsum { indices, operands, output } =
        Einsum::parse(equation, shapes).map_err(Error::refused)?;

    let (mut parameters, mut reads) = (Vec::new(), Vec::new());
    for (number, (subscripts, shape)) in operands.iter().zip(shapes).enumerate() {
        let subscripts: Vec<_> =
            subscripts.iter().map(|index| index.map_or("0", |at| &indices[at].name)).collect();
        parameters.push(format!("X{number}: f32{shape:?}"));
        reads.push(format!("X{number}[{}]", subscripts.join(", ")));
    }
    let binders = |positions: &[usize]| {
        let binder = |&at: &usize| format!("{} < {}", indices[at].name, indices[at].extent);
        Vec::from_iter(positions.iter().map(binder)).join(", ")
    };
    let summed: Vec<_> = (0..indices.len()).filter(|at| !output.contains(at)).collect();
    let mut body = reads.join(" * ");
    if !summed.is_empty() {
        body = format!("sum[{}]({body})", binders(&summed));
    }
    let (parameters, output) = (parameters.join(", "), binders(&output));
    Ok(format!("def einsum({parameters}) -> Y {{\n    Y[{output}] = {body}\n}}\n"))
}
