//! The values that pass between segments: tensors, lists and empty optionals.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tunesmith_ir::Tensor;
use tunesmith_onnx::{
    Array, Element, LiveTensor, Openness, Result, Value, condition_value, refuse,
};

/// Any value while the model runs. Plans see only tensors, so no plan depends on a list's length.
#[derive(Clone)]
pub enum Datum<'a> {
    Tensor(LiveTensor<'a>),
    List(List),
    Absent,
}

/// An immutable list of tensors. It is a prefix of a buffer that other lists may share, so
/// appending to the longest of them copies nothing.
#[derive(Clone)]
pub struct List {
    pub element: Element,
    buffer: Rc<RefCell<Vec<Member>>>,
    length: usize,
}

/// A list's tensor, and which of its dimensions are open.
pub type Member = (Arc<Tensor>, Openness);

impl<'a> Datum<'a> {
    pub fn new(value: Value<Array<'a>>, element: Element, openness: Openness) -> Self {
        match value {
            Value::Tensor(array) => {
                Self::Tensor(LiveTensor { openness, ..LiveTensor::new(array, element) })
            }
            Value::List(arrays) => {
                let members = arrays.iter().map(|array| (array.to_shared(), openness.clone()));
                Self::List(List::new(element, members.collect()))
            }
            Value::Absent => Self::Absent,
        }
    }

    pub fn into_value(self) -> Value<Array<'a>> {
        match self {
            Self::Tensor(tensor) => Value::Tensor(tensor.array),
            Self::List(list) => Value::List(list.arrays()),
            Self::Absent => Value::Absent,
        }
    }

    /// The tensor, or a refusal if the value is not one.
    pub fn tensor(&self) -> Result<&LiveTensor<'a>> {
        let Self::Tensor(tensor) = self else {
            refuse!("it needs a tensor, but got a sequence or an empty optional")
        };
        Ok(tensor)
    }

    /// The value as the condition of an If or a Loop.
    pub fn condition(&self) -> Result<bool> {
        condition_value(&self.tensor()?.array.to_shared())
    }

    /// The same value, marked so that no plan is specialized on its elements.
    pub fn unfixed(&self) -> Self {
        match self {
            Self::Tensor(tensor) => Self::Tensor(LiveTensor { is_fixed: false, ..tensor.clone() }),
            other => other.clone(),
        }
    }

    /// The value as a loop carries it into its next trip, given what it was in this one. An axis that
    /// has changed is open from now on, so that a growing tensor needs one plan.
    pub fn carried(&self, before: &Self) -> Self {
        let (Self::Tensor(tensor), Self::Tensor(before)) = (self, before) else {
            return self.unfixed();
        };
        let (shape, old_shape) = (tensor.array.shape(), before.array.shape());
        let is_open = |axis: usize| {
            tensor.openness.is_open(axis) || old_shape.get(axis) != Some(&shape[axis])
        };
        let openness = match shape == old_shape {
            true => before.openness.clone(),
            false => Openness::of_axes((0..shape.len()).map(is_open)),
        };
        Self::Tensor(LiveTensor { is_fixed: false, openness, ..tensor.clone() })
    }
}

impl List {
    pub fn new(element: Element, members: Vec<Member>) -> Self {
        Self { element, length: members.len(), buffer: Rc::new(members.into()) }
    }

    /// A tensor in the form that a list keeps it.
    pub fn keep(tensor: &LiveTensor) -> Member {
        (tensor.array.to_shared(), tensor.openness.clone())
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn member<'a>(&self, at: usize) -> LiveTensor<'a> {
        let (tensor, openness) = self.buffer.borrow()[at].clone();
        LiveTensor { openness, ..LiveTensor::new(Array::Shared(tensor), self.element) }
    }

    pub fn arrays<'a>(&self) -> Vec<Array<'a>> {
        (0..self.length).map(|at| self.member(at).array).collect()
    }

    /// A list with `member` inserted at a position.
    pub fn inserted(&self, at: usize, member: &LiveTensor) -> Self {
        let mut buffer = Rc::clone(&self.buffer);
        if at != buffer.borrow().len() {
            buffer = Rc::new(self.buffer.borrow()[..self.length].to_vec().into());
        }
        buffer.borrow_mut().insert(at, Self::keep(member));
        Self { element: member.element, buffer, length: self.length + 1 }
    }

    /// A list without the member at a position.
    pub fn erased(&self, at: usize) -> Self {
        if at + 1 == self.length {
            return Self { length: at, ..self.clone() };
        }
        let members = self.buffer.borrow();
        Self::new(self.element, [&members[..at], &members[at + 1..self.length]].concat())
    }
}
