//! Sequences, which are lists of tensors, and optionals.
//!
//! A list that is made within a segment is only a list of the graph's values, so it costs nothing
//! and hinders no fusion. One that comes from outside, as in a loop, is worked on between plans.

use tunesmith_ir::{DType, Data, Func, Role, Tensor};

use crate::axes::{Axes, TensorRef};
use crate::bodies::{Node, Symbol};
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::flow::Alive;
use crate::import::{Binding, Importer, Meaning, Obstacle, Place};
use crate::ops::{MAX_LIST_MEMBERS, choose_part};
use crate::proto::{NodeProto, is_standard};
use crate::values::{Datum, Item};
use crate::{stacking, tensors};

#[derive(Clone, Copy)]
pub enum Operator {
    Empty,
    Construct,
    /// One that reads a list, and may have to wait for it.
    Reading(Operation),
    /// An optional that is there is just its value, so making one is an identity too.
    Identity,
    Get,
    Has,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    At,
    Insert,
    Erase,
    Length,
    Concat,
}

impl Operator {
    pub fn of(node: &NodeProto) -> Option<Self> {
        is_standard(&node.domain).then_some(())?;
        Some(match &*node.op_type {
            "SequenceEmpty" => Self::Empty,
            "SequenceConstruct" => Self::Construct,
            "SequenceAt" => Self::Reading(Operation::At),
            "SequenceInsert" => Self::Reading(Operation::Insert),
            "SequenceErase" => Self::Reading(Operation::Erase),
            "SequenceLength" => Self::Reading(Operation::Length),
            "ConcatFromSequence" => Self::Reading(Operation::Concat),
            "Identity" | "Optional" => Self::Identity,
            "OptionalGetElement" => Self::Get,
            "OptionalHasElement" => Self::Has,
            _ => return None,
        })
    }

    /// Refuses inputs and attributes that the operator does not have.
    fn check(self, node: &Node) -> Result<()> {
        let (most, known): (_, &[&str]) = match self {
            Self::Empty => (0, &["dtype"]),
            Self::Construct => (usize::MAX, &[]),
            Self::Reading(Operation::Insert) => (3, &[]),
            Self::Reading(Operation::At | Operation::Erase) => (2, &[]),
            Self::Reading(Operation::Concat) => (1, &["axis", "new_axis"]),
            Self::Identity => (1, &["type"]),
            Self::Reading(Operation::Length) | Self::Get | Self::Has => (1, &[]),
        };
        require!(node.inputs.iter().skip(most).all(Option::is_none), "it has too many inputs");
        match node.proto.attribute.iter().find(|own| !known.contains(&&*own.name)) {
            Some(stray) => refuse!("attribute `{}` is not supported", stray.name),
            None => Ok(()),
        }
    }
}

impl Operation {
    /// The input that holds its position.
    fn position_input(self, node: &Node) -> Option<Symbol> {
        given(node, if self == Self::Insert { 2 } else { 1 })
    }

    /// Where it acts in a list. Members are added and taken at the end, unless it says otherwise.
    fn position(self, stated: Option<&Tensor>, length: usize) -> Result<usize> {
        let (length, extra) = (length as i64, i64::from(self == Self::Insert));
        let at = match stated.map(Tensor::data) {
            None if self != Self::At => length - 1 + extra,
            Some(Data::I64(own)) if own.len() == 1 => own[0],
            Some(Data::I32(own)) if own.len() == 1 => own[0].into(),
            _ => refuse!("its position must be one integer"),
        };
        let fits = (-length..length + extra).contains(&at);
        require!(fits, "position {at} is out of range for a sequence of {length}");
        Ok(if at < 0 { at + length } else { at } as usize)
    }
}

fn given(node: &Node, position: usize) -> Option<Symbol> {
    node.inputs.get(position).copied().flatten()
}

fn input(node: &Node, position: usize) -> Result<Symbol> {
    let Some(symbol) = given(node, position) else {
        refuse!("its input number {} is missing", position + 1)
    };
    Ok(symbol)
}

/// An empty list takes any type, since exporters do not always know it.
fn check_type(list: Element, length: usize, new: Element) -> Result<()> {
    let fits = length == 0 || list.carrier() == new.carrier();
    require!(fits, "a sequence of {} cannot hold {}", list.name(), new.name());
    Ok(())
}

/// The axis of a ConcatFromSequence, and whether it is a new one.
fn concat_axis(node: &Node) -> Result<(i64, bool)> {
    let Some(axis) = node.proto.find("axis") else { refuse!("attribute `axis` is missing") };
    Ok((axis.i(), node.proto.find("new_axis").is_some_and(|own| own.i() != 0)))
}

fn known(item: Item) -> Meaning<Binding> {
    Meaning::Tensor(Binding { element: item.element, place: Place::Known(item.array.to_shared()) })
}

impl Importer<'_> {
    pub fn add_list_operator(
        &mut self,
        node: &Node,
        operator: Operator,
    ) -> Result<Option<Obstacle>> {
        operator.check(node)?;
        let first = given(node, 0).map_or(Ok(Meaning::Absent), |own| self.meaning(own))?;
        let is_there = !matches!(first, Meaning::Absent);
        let result = match operator {
            Operator::Empty => {
                let code = node.proto.find("dtype").map_or(Element::Float as i64, |own| own.i());
                Meaning::List(Element::from_code(code)?, Vec::new())
            }
            Operator::Construct => {
                let (element, mut members) = (self.binding(input(node, 0)?)?.element, Vec::new());
                for position in 0..node.inputs.len() {
                    members.push(self.binding(input(node, position)?)?);
                    check_type(element, position, members[position].element)?;
                }
                Meaning::List(element, members)
            }
            Operator::Reading(operation) => match self.read_list(node, operation, first)? {
                Some(result) => result,
                None => return Ok(Some(Obstacle::List(operation))),
            },
            Operator::Get if !is_there => refuse!("its optional is empty"),
            Operator::Identity | Operator::Get => first,
            Operator::Has => known(Item::scalar(Data::Bool(vec![is_there]))),
        };
        self.define_outputs(node, vec![result])
    }

    /// The result, unless the list or the position is known only when the model runs.
    fn read_list(
        &mut self,
        node: &Node,
        operation: Operation,
        list: Meaning<Binding>,
    ) -> Result<Option<Meaning<Binding>>> {
        let (mut element, mut members) = match list {
            Meaning::List(element, members) => (element, members),
            Meaning::Passed(_) => return Ok(None),
            _ => refuse!("its first input must be a sequence"),
        };
        let stated = operation.position_input(node).map(|own| self.decided(own)).transpose()?;
        if let Some(None) = stated {
            return Ok(None);
        }
        let position = operation.position(stated.flatten().as_deref(), members.len());
        match operation {
            Operation::At => return Ok(Some(Meaning::Tensor(members.swap_remove(position?)))),
            Operation::Length => {
                return Ok(Some(known(Item::scalar(Data::I64(vec![members.len() as i64])))));
            }
            Operation::Concat if members.len() > MAX_LIST_MEMBERS => return Ok(None),
            Operation::Concat => {
                let place = self.add_concat(node, &members)?;
                return Ok(Some(Meaning::Tensor(Binding { element, place })));
            }
            Operation::Erase => _ = members.remove(position?),
            Operation::Insert => {
                let new = self.binding(input(node, 1)?)?;
                check_type(element, members.len(), new.element)?;
                element = new.element;
                members.insert(position?, new);
            }
        }
        Ok(Some(Meaning::List(element, members)))
    }

    fn add_concat(&mut self, node: &Node, members: &[Binding]) -> Result<Place> {
        let shapes: Vec<_> = members.iter().map(|own| self.shape_of(&own.place)).collect();
        let described: Vec<(DType, &[i64])> = members
            .iter()
            .zip(&shapes)
            .map(|(own, shape)| (own.element.carrier(), &shape[..]))
            .collect();
        let (axis, is_new) = concat_axis(node)?;
        let ((shape, axis), dtype) =
            (stacking::joined_shape(&described, axis, is_new)?, described[0].0);
        if shape.contains(&0) {
            return Ok(Place::Known(tensors::empty(dtype, &shape).into()));
        }
        let (name, mut func) =
            (node.proto.label(), Func { name: "Concat".into(), ..Func::default() });
        let (mut inputs, mut parts, mut start) = (Vec::new(), Vec::new(), 0);
        for (member, own) in members.iter().zip(&shapes).filter(|(_, own)| !own.contains(&0)) {
            let (value, role) = match &member.place {
                Place::Value(id) => (*id, Role::Input),
                Place::Known(tensor) => {
                    (self.draft.add_weight(name, tensor.clone()), Role::Constant)
                }
            };
            let (mut id, mut part) =
                (func.declare(&format!("X{}", inputs.len()), dtype, own, role), own.clone());
            if is_new {
                part.insert(axis, 1);
                let axes = Axes::new(&part);
                let body = TensorRef { id, dtype, shape: own }.at(axes.point_without(axis));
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
        func.verify().map_err(|cause| Error::Refused(cause.to_string()))?;
        Ok(Place::Value(self.draft.add_node(name, func, inputs, &node.proto.output[0])))
    }
}

/// Does between plans what [`Importer::read_list`] could not.
pub fn run<'a>(operation: Operation, node: &Node, alive: &Alive) -> Result<Datum<'a>> {
    let Datum::List(list) = &alive[&input(node, 0)?] else {
        refuse!("its first input must be a sequence")
    };
    let stated = operation.position_input(node).map(|own| alive[&own].tensor()).transpose()?;
    let stated = stated.map(|item| item.array.to_shared());
    let position = || operation.position(stated.as_deref(), list.len());
    Ok(match operation {
        Operation::At => Datum::Tensor(list.member(position()?)),
        Operation::Length => Datum::Tensor(Item::scalar(Data::I64(vec![list.len() as i64]))),
        Operation::Concat => {
            let (axis, is_new) = concat_axis(node)?;
            Datum::Tensor(Item::owning(
                stacking::joined(&list.arrays(), axis, is_new)?,
                list.element,
            ))
        }
        Operation::Erase => Datum::List(list.erased(position()?)),
        Operation::Insert => {
            let new = alive[&input(node, 1)?].tensor()?;
            check_type(list.element, list.len(), new.element)?;
            Datum::List(list.inserted(position()?, new))
        }
    })
}
