//! The values that pass between segments: tensors, lists and empty optionals.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tunesmith_ir::Tensor;
use tunesmith_onnx::{Array, Element, LiveTensor, Result, Value, condition_value, refuse};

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
    buffer: Rc<RefCell<Vec<Arc<Tensor>>>>,
    length: usize,
}

impl<'a> Datum<'a> {
    pub fn new(value: Value<Array<'a>>, element: Element) -> Self {
        match value {
            Value::Tensor(array) => Self::Tensor(LiveTensor::new(array, element)),
            Value::List(arrays) => {
                Self::List(List::new(element, arrays.iter().map(Array::to_shared).collect()))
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
}

impl List {
    pub fn new(element: Element, members: Vec<Arc<Tensor>>) -> Self {
        Self { element, length: members.len(), buffer: Rc::new(members.into()) }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn member<'a>(&self, at: usize) -> LiveTensor<'a> {
        LiveTensor::new(Array::Shared(Arc::clone(&self.buffer.borrow()[at])), self.element)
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
        buffer.borrow_mut().insert(at, member.array.to_shared());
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
