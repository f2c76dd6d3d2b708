//! Converts between arrays by name and a call's ordered values, which may be lists or optionals.
//!
//! The members of a list `xs` are `xs.0`, `xs.1` and so on. An optional that is empty has no array.

use std::collections::HashSet;

use tunesmith_compile::{
    Error, Result, Tensor, TensorInfo, TensorView, Tensors, Value, check_names, member_name,
};

/// The arguments of one call.
pub struct Arguments<'a> {
    /// A value for each of the session's inputs, in order.
    pub inputs: Vec<Value<TensorView<'a>>>,
    /// Arrays that replace some of the model's initializers, by name.
    pub overrides: Vec<(&'a str, TensorView<'a>)>,
}

impl<'a> Arguments<'a> {
    /// Orders `tensors` as the session's inputs. Refuses an array whose name matches none of them.
    pub fn by_name(
        tensors: &'a Tensors,
        inputs: &[TensorInfo],
        overridable: &[TensorInfo],
    ) -> Result<Self> {
        let members: HashSet<_> = inputs
            .iter()
            .flat_map(|input| input.entries_in(tensors))
            .map(|(name, _)| name)
            .collect();
        let tensors_only = inputs.iter().chain(overridable).filter(|input| !input.is_list);
        let names: Vec<_> = tensors_only.map(|input| input.name.as_str()).collect();
        let others = tensors.keys().filter(|name| !members.contains(name));
        if let Some(list) =
            inputs.iter().find(|input| input.is_list && tensors.contains_key(&input.name))
        {
            let name = &list.name;
            return Err(Error::refused(format!(
                "input `{name}` is a sequence; name its members `{name}.0`, `{name}.1` and so on"
            )));
        }
        check_names("input", others, &names)?;

        let value = |input: &TensorInfo| {
            let views: Vec<_> =
                input.entries_in(tensors).map(|(_, tensor)| tensor.view()).collect();
            if views.is_empty() && input.is_optional {
                Ok(Value::Absent)
            } else if input.is_list {
                Ok(Value::List(views))
            } else {
                Ok(Value::Tensor(input.find(tensors)?.view()))
            }
        };
        let fed = overridable.iter().flat_map(|input| input.entries_in(tensors));
        let overrides = fed.map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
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
