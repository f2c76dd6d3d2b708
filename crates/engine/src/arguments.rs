//! What a call is given, and how lists and optionals go among arrays by name.
//!
//! The members of a list `xs` are `xs.0`, `xs.1` and so on. An optional that is empty has no array.

use std::collections::HashSet;

use tunesmith_compile::{
    Error, Result, Tensor, TensorInfo, TensorView, Tensors, Value, check_names, member_name,
};

/// A value for each of a session's inputs, and arrays in the place of some initializers.
pub struct Arguments<'a> {
    pub inputs: Vec<Value<TensorView<'a>>>,
    pub overrides: Vec<(&'a str, TensorView<'a>)>,
}

impl<'a> Arguments<'a> {
    /// Refuses an array that is for none of the inputs.
    pub fn by_name(
        tensors: &'a Tensors,
        inputs: &[TensorInfo],
        overridable: &[TensorInfo],
    ) -> Result<Self> {
        let members: HashSet<_> =
            inputs.iter().flat_map(|own| own.among(tensors)).map(|(name, _)| name).collect();
        let tensors_only = inputs.iter().chain(overridable).filter(|own| !own.is_list);
        let names: Vec<_> = tensors_only.map(|own| own.name.as_str()).collect();
        let strays = tensors.keys().filter(|name| !members.contains(name));
        if let Some(list) = inputs.iter().find(|own| own.is_list && tensors.contains_key(&own.name))
        {
            let name = &list.name;
            return Err(Error::refused(format!(
                "input `{name}` is a sequence; name its members `{name}.0`, `{name}.1` and so on"
            )));
        }
        check_names("input", strays, &names)?;

        let value = |input: &TensorInfo| match Vec::from_iter(
            input.among(tensors).map(|(_, own)| own.view()),
        ) {
            views if views.is_empty() && input.is_optional => Ok(Value::Absent),
            views if input.is_list => Ok(Value::List(views)),
            _ => Ok(Value::Tensor(input.find(tensors)?.view())),
        };
        let fed = overridable.iter().flat_map(|own| own.among(tensors));
        let overrides = fed.map(|(name, own)| (name.as_str(), own.view())).collect();
        Ok(Self { inputs: inputs.iter().map(value).collect::<Result<_>>()?, overrides })
    }

    /// The elements of each tensor, in order.
    pub fn bytes(&self) -> Vec<&'a [u8]> {
        self.inputs.iter().flat_map(Value::tensors).map(|view| view.bytes()).collect()
    }
}

/// The arrays of a call's outputs, by name.
pub fn named(outputs: &[TensorInfo], values: Vec<Value<Tensor>>) -> Tensors {
    let entries =
        outputs.iter().zip(values).flat_map(|(TensorInfo { name, .. }, value)| match value {
            Value::Tensor(tensor) => vec![(name.clone(), tensor)],
            Value::List(members) => (0..).map(|at| member_name(name, at)).zip(members).collect(),
            Value::Absent => Vec::new(),
        });
    entries.collect()
}
