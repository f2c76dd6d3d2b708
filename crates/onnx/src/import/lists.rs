//! Imports the operators on sequences and optionals.
//!
//! A list that is made within a segment is only a list of the graph's values, so it costs nothing
//! and hinders no fusion. An operation on a list from outside, as in a loop, ends the segment.

use tunesmith_ir::{DType, Data, Func, Role, Size};

use super::{Binding, Contents, Importer};
use crate::axes::{Axes, TensorRef, concat_sizes};
use crate::bodies::BodyNode;
use crate::element::Element;
use crate::error::{Error, Result, refuse};
use crate::lists::{ListOperation, ListOperator, check_member_type, concat_axis};
use crate::ops::{MAX_LIST_MEMBERS, choose_part};
use crate::segment::{Obstacle, SymbolValue};
use crate::values::LiveTensor;

fn known(tensor: LiveTensor) -> SymbolValue<Binding> {
    SymbolValue::Tensor(Binding {
        element: tensor.element,
        contents: Contents::Known(tensor.array.to_shared()),
    })
}

impl Importer<'_> {
    pub fn add_list_operator(
        &mut self,
        node: &BodyNode,
        operator: ListOperator,
    ) -> Result<Option<Obstacle>> {
        operator.check(node)?;
        let first =
            node.input(0).map_or(Ok(SymbolValue::Absent), |symbol| self.value_of(symbol))?;
        let is_present = !matches!(first, SymbolValue::Absent);
        let result = match operator {
            ListOperator::Empty => {
                let code =
                    node.proto.find("dtype").map_or(Element::Float as i64, |dtype| dtype.i());
                SymbolValue::List(Element::from_code(code)?, Vec::new())
            }
            ListOperator::Construct => {
                let (element, mut members) =
                    (self.binding(node.required_input(0)?)?.element, Vec::new());
                for position in 0..node.inputs.len() {
                    members.push(self.binding(node.required_input(position)?)?);
                    check_member_type(element, position, members[position].element)?;
                }
                SymbolValue::List(element, members)
            }
            ListOperator::Reading(operation) => match self.read_list(node, operation, first)? {
                Some(result) => result,
                None => return Ok(Some(Obstacle::List(operation))),
            },
            ListOperator::Get if !is_present => refuse!("its optional is empty"),
            ListOperator::Identity | ListOperator::Get => first,
            ListOperator::Has => known(LiveTensor::scalar(Data::Bool(vec![is_present]))),
        };
        self.define_outputs(node, vec![result])
    }

    /// Applies an operation to a list. Returns `None` if it has to run between plans: if the list
    /// or the position is known only at run time, or the list is too long to join in a graph.
    fn read_list(
        &mut self,
        node: &BodyNode,
        operation: ListOperation,
        list: SymbolValue<Binding>,
    ) -> Result<Option<SymbolValue<Binding>>> {
        let (mut element, mut members) = match list {
            SymbolValue::List(element, members) => (element, members),
            SymbolValue::OpaqueList(_) => return Ok(None),
            _ => refuse!("its first input must be a sequence"),
        };
        let stated =
            operation.position_input(node).map(|symbol| self.decided(symbol)).transpose()?;
        if let Some(None) = stated {
            return Ok(None);
        }
        let position = operation.position(stated.flatten().as_deref(), members.len());
        match operation {
            ListOperation::At => {
                return Ok(Some(SymbolValue::Tensor(members.swap_remove(position?))));
            }
            ListOperation::Length => {
                return Ok(Some(known(LiveTensor::scalar(Data::I64(vec![members.len() as i64])))));
            }
            ListOperation::Concat if members.len() > MAX_LIST_MEMBERS => return Ok(None),
            ListOperation::Concat => {
                let contents = self.add_concat(node, &members)?;
                return Ok(Some(SymbolValue::Tensor(Binding { element, contents })));
            }
            ListOperation::Erase => _ = members.remove(position?),
            ListOperation::Insert => {
                let new = self.binding(node.required_input(1)?)?;
                check_member_type(element, members.len(), new.element)?;
                element = new.element;
                members.insert(position?, new);
            }
        }
        Ok(Some(SymbolValue::List(element, members)))
    }

    /// Adds the graph node of a ConcatFromSequence.
    fn add_concat(&mut self, node: &BodyNode, members: &[Binding]) -> Result<Contents> {
        let shapes: Vec<_> = members.iter().map(|member| self.shape_of(&member.contents)).collect();
        let described: Vec<(DType, &[Size])> = members
            .iter()
            .zip(&shapes)
            .map(|(member, shape)| (member.element.carrier(), &shape[..]))
            .collect();
        let (axis, is_new) = concat_axis(node)?;
        let witness = self.draft.witness;
        let ((shape, axis), dtype) =
            (concat_sizes(witness, &described, axis, is_new)?, described[0].0);
        if shape.contains(&0.into()) {
            return Ok(Contents::empty(dtype, shape));
        }
        let (name, mut func) =
            (node.proto.label(), Func { name: "Concat".into(), ..Func::default() });
        let (mut inputs, mut parts, mut start) = (Vec::new(), Vec::new(), Size::new(0));
        for (member, member_shape) in members.iter().zip(&shapes) {
            let (value, role) = match &member.contents {
                Contents::Empty(..) => continue,
                Contents::Known(tensor) if tensor.bytes().is_empty() => continue,
                Contents::Value(id) => (*id, Role::Input),
                Contents::Known(tensor) => {
                    (self.draft.add_weight(name, tensor.clone()), Role::Constant)
                }
            };
            let (mut id, mut part) = (
                func.declare(&format!("X{}", inputs.len()), dtype, member_shape, role),
                member_shape.clone(),
            );
            if is_new {
                part.insert(axis, 1.into());
                let axes = Axes::new(&part);
                let body =
                    TensorRef { id, dtype, shape: member_shape }.at(axes.point_without(axis));
                id = func.define(&format!("Row{}", inputs.len()), axes.rank, axes.all, body);
            }
            inputs.push(value);
            let length = part[axis];
            parts.push((start, id, part));
            start += length;
        }
        let parts: Vec<_> = parts
            .iter()
            .map(|(start, id, shape)| (*start, TensorRef { id: *id, dtype, shape }))
            .collect();
        let axes = Axes::new(&shape);
        let body = choose_part(&parts, axis, &axes);
        func.outputs = vec![func.define("Y", axes.rank, axes.all, body)];
        witness.verify(&func).map_err(|cause| Error::Refused(cause.to_string()))?;
        Ok(Contents::Value(self.draft.add_node(name, func, inputs, &node.proto.output[0])))
    }
}
