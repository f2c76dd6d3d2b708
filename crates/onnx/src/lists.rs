//! The operators on sequences (lists of tensors) and optionals, and the rules that they follow both
//! on import and at run time.

use tunesmith_ir::{Data, Tensor};

use crate::bodies::{BodyNode, Symbol};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::proto::{NodeProto, is_standard};

/// An operator on sequences or optionals.
#[derive(Clone, Copy)]
pub enum ListOperator {
    Empty,
    Construct,
    /// An operator that reads a list, and so may have to run between plans.
    Reading(ListOperation),
    /// `Identity` or `Optional`. A non-empty optional is represented by its value, so making one
    /// changes nothing.
    Identity,
    Get,
    Has,
}

/// An operation that reads a list.
#[derive(Clone, Copy, PartialEq)]
pub enum ListOperation {
    At,
    Insert,
    Erase,
    Length,
    Concat,
}

impl ListOperator {
    pub fn of(node: &NodeProto) -> Option<Self> {
        is_standard(&node.domain).then_some(())?;
        Some(match &*node.op_type {
            "SequenceEmpty" => Self::Empty,
            "SequenceConstruct" => Self::Construct,
            "SequenceAt" => Self::Reading(ListOperation::At),
            "SequenceInsert" => Self::Reading(ListOperation::Insert),
            "SequenceErase" => Self::Reading(ListOperation::Erase),
            "SequenceLength" => Self::Reading(ListOperation::Length),
            "ConcatFromSequence" => Self::Reading(ListOperation::Concat),
            "Identity" | "Optional" => Self::Identity,
            "OptionalGetElement" => Self::Get,
            "OptionalHasElement" => Self::Has,
            _ => return None,
        })
    }

    /// Refuses inputs and attributes that the operator does not have.
    pub fn check(self, node: &BodyNode) -> Result<()> {
        let (most, known): (_, &[&str]) = match self {
            Self::Empty => (0, &["dtype"]),
            Self::Construct => (usize::MAX, &[]),
            Self::Reading(ListOperation::Insert) => (3, &[]),
            Self::Reading(ListOperation::At | ListOperation::Erase) => (2, &[]),
            Self::Reading(ListOperation::Concat) => (1, &["axis", "new_axis"]),
            Self::Identity => (1, &["type"]),
            Self::Reading(ListOperation::Length) | Self::Get | Self::Has => (1, &[]),
        };
        require!(node.inputs.iter().skip(most).all(Option::is_none), "it has too many inputs");
        match node.proto.attribute.iter().find(|attribute| !known.contains(&&*attribute.name)) {
            Some(stray) => refuse!("attribute `{}` is not supported", stray.name),
            None => Ok(()),
        }
    }
}

impl ListOperation {
    /// The node's input that holds the position in the list, if it has one.
    pub fn position_input(self, node: &BodyNode) -> Option<Symbol> {
        node.input(if self == Self::Insert { 2 } else { 1 })
    }

    /// The index at which the operation acts in a list of `length` members. Without a `stated`
    /// position, Insert and Erase act at the end.
    pub fn position(self, stated: Option<&Tensor>, length: usize) -> Result<usize> {
        let (length, extra) = (length as i64, i64::from(self == Self::Insert));
        let at = match stated.map(Tensor::data) {
            None if self != Self::At => length - 1 + extra,
            Some(Data::I64(values)) if values.len() == 1 => values[0],
            Some(Data::I32(values)) if values.len() == 1 => values[0].into(),
            _ => refuse!("its position must be one integer"),
        };
        let fits = (-length..length + extra).contains(&at);
        require!(fits, "position {at} is out of range for a sequence of {length}");
        Ok(if at < 0 { at + length } else { at } as usize)
    }
}

/// Checks that a list can hold a new member. An empty list takes any type, since exporters do not
/// always know it.
pub fn check_member_type(list: Element, length: usize, new: Element) -> Result<()> {
    let fits = length == 0 || list.carrier() == new.carrier();
    require!(fits, "a sequence of {} cannot hold {}", list.name(), new.name());
    Ok(())
}

/// The axis of a ConcatFromSequence, and whether it is a new one.
pub fn concat_axis(node: &BodyNode) -> Result<(i64, bool)> {
    let Some(axis) = node.proto.find("axis") else { refuse!("attribute `axis` is missing") };
    Ok((axis.i(), node.proto.find("new_axis").is_some_and(|flag| flag.i() != 0)))
}
