//! Operators with a bias or an activation fused in.

use super::{Expansion, Wire};
use crate::builder::{float, text};
use crate::error::{Result, refuse, require};
use crate::ops::ACTIVATIONS;

pub fn gelu(x: &mut Expansion, approximation: &str) -> Result<Vec<Wire>> {
    let [input, bias] = x.inputs();
    let biased = x.maybe("Add", input, bias);
    Ok(vec![x.op_with("Gelu", &[biased], &[text("approximate", approximation)])])
}

pub fn quick_gelu(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, alpha) = (x.input(0), x.float("alpha")?.unwrap_or(1.702));
    Ok(vec![x.op_with("Swish", &[input], &[float("alpha", alpha)])])
}

pub fn conv(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [input, weights, bias, added] = x.inputs();
    let (name, given) = (x.text("activation")?, x.floats("activation_params")?.unwrap_or_default());
    let attributes = x.other_attributes();
    let sum = x.op_with("Conv", &[input, weights, bias], &attributes);
    let sum = x.maybe("Add", sum, added);
    Ok(vec![match (name.as_deref(), given) {
        (None | Some(""), _) => sum,
        (Some("HardSwish"), _) => x.op("HardSwish", &[sum]),
        (Some("Clip"), &[low, high]) => {
            let raised = x.with_number("Max", sum, low.into());
            x.with_number("Min", raised, high.into())
        }
        (Some(name), _) => {
            let Some((_, known)) = ACTIVATIONS.iter().find(|(known, _)| *known == name) else {
                refuse!("the activation `{name}` with {} parameters is not supported", given.len())
            };
            require!(given.len() == known.parameters.len(), "`{name}` cannot take {given:?}");
            let named = known.parameters.iter().zip(given).map(|((name, _), &it)| float(name, it));
            x.op_with(name, &[sum], &Vec::from_iter(named))
        }
    }])
}

pub fn gemm(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (inputs, name) = (x.inputs::<3>(), x.text("activation")?.unwrap_or_default());
    let mut parameters = Vec::new();
    for parameter in ["alpha", "beta", "gamma"] {
        let given = x.float(&format!("activation_{parameter}"))?;
        parameters.extend(given.map(|value| float(parameter, value)));
    }
    let attributes = x.other_attributes();
    let product = x.op_with("Gemm", &inputs, &attributes);
    let is_known = ACTIVATIONS.iter().any(|(known, _)| *known == name)
        || matches!(&*name, "Selu" | "ParametricSoftplus");
    require!(is_known || name.is_empty(), "the activation `{name}` is not supported");
    Ok(vec![if is_known { x.op_with(&name, &[product], &parameters) } else { product }])
}
