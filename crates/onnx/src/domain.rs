//! The requests that a segment serves, and how each gives the segment's symbols their values.

use std::sync::Arc;

use tunesmith_ir::{Size, SizeSymbol, Tensor};

use crate::values::LiveTensor;

/// What a request's tensors must satisfy. Tensors are given by their positions in the request.
///
/// The domains of two different segments with one key have no request in common, so the segment
/// that serves a request does not depend on which requests came before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Domain {
    /// The symbols, by number. Each must be within its range.
    pub symbols: Vec<SymbolSource>,
    /// The shape that each tensor must have.
    pub shapes: Vec<Vec<Size>>,
    /// The integer tensors whose elements were used as sizes, with the size that each must equal.
    pub sizes: Vec<(usize, Vec<Size>)>,
    /// The tensors whose elements were used as constants, with the elements that they must have.
    pub constants: Vec<(usize, Arc<Tensor>)>,
    pub uniform: Vec<Uniform>,
    /// The conditions that the symbols' ranges do not express.
    pub guards: Vec<Guard>,
}

/// Whether all the elements of an integer tensor have a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uniform {
    pub tensor: usize,
    pub value: Size,
    pub holds: bool,
}

/// Where a symbol's value comes from: it is the number at a place in a tensor, divided by `divisor`
/// and rounded up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SymbolSource {
    pub symbol: SizeSymbol,
    pub tensor: usize,
    pub place: SymbolPlace,
    /// It is above 1 if the model needs a size to be a multiple, as a U-Net does. It is negative if
    /// the place is an element that is negative.
    pub divisor: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SymbolPlace {
    /// The extent of this axis.
    Axis(usize),
    /// The element at this row-major position.
    Element(usize),
}

/// A comparison of a size with zero. It fails if the size cannot be evaluated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    pub size: Size,
    pub relation: Relation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Zero,
    NonZero,
    NonNegative,
}

impl Guard {
    pub fn holds(self, values: &[i64]) -> bool {
        self.size.eval(values).is_some_and(|value| match self.relation {
            Relation::Zero => value == 0,
            Relation::NonZero => value != 0,
            Relation::NonNegative => value >= 0,
        })
    }

    /// Whether the ranges of its symbols show that it always holds.
    pub(crate) fn is_proved(self) -> bool {
        match self.relation {
            Relation::Zero => self.size == 0,
            Relation::NonZero => self.size.least() > 0 || self.size.most() < 0,
            Relation::NonNegative => self.size.least() >= 0,
        }
    }
}

impl SymbolSource {
    /// The symbol's value, given the number at its place.
    pub(crate) fn value(&self, number: i64) -> i64 {
        let number = number.saturating_mul(self.divisor.signum());
        number.saturating_sub(1).div_euclid(self.divisor.abs()) + 1
    }
}

impl Domain {
    /// The symbols' values by number, if the tensors are in the domain.
    pub fn bind(&self, tensors: &[LiveTensor]) -> Option<Vec<i64>> {
        let value = |source: &SymbolSource| {
            let array = &tensors.get(source.tensor)?.array;
            let value = source.value(match source.place {
                SymbolPlace::Axis(axis) => *array.shape().get(axis)?,
                SymbolPlace::Element(position) => array.integer(position)?,
            });
            (source.symbol.least..=source.symbol.most).contains(&value).then_some(value)
        };
        let values = self.symbols.iter().map(value).collect::<Option<Vec<_>>>()?;
        let has_shape = |(tensor, sizes): (&LiveTensor, &Vec<Size>)| {
            let shape = tensor.array.shape().iter().map(|&extent| Some(extent));
            shape.eq(sizes.iter().map(|size| size.eval(&values)))
        };
        let has_sizes = |(index, sizes): &(usize, Vec<Size>)| {
            let element = |position| tensors[*index].array.integer(position);
            sizes.iter().enumerate().all(|(position, size)| size.eval(&values) == element(position))
        };
        let has_constants = |(index, tensor): &(usize, Arc<Tensor>)| {
            tensors[*index].array.bytes() == tensor.bytes()
        };
        let is_uniform = |&Uniform { tensor, value, holds }: &Uniform| {
            value.eval(&values).is_some_and(|value| tensors[tensor].array.is_all(value) == holds)
        };
        let holds = tensors.len() == self.shapes.len()
            && tensors.iter().zip(&self.shapes).all(has_shape)
            && self.guards.iter().all(|guard| guard.holds(&values))
            && self.sizes.iter().all(has_sizes)
            && self.constants.iter().all(has_constants)
            && self.uniform.iter().all(is_uniform);
        holds.then_some(values)
    }

    /// Whether it has no guards, and leaves open each dimension that these tensors' labels do. It then
    /// lacks only the requests that are empty or beyond a symbol's range.
    pub fn is_total(&self, tensors: &[LiveTensor]) -> bool {
        let stays_open = |(tensor, shape): (&LiveTensor, &Vec<Size>)| {
            shape
                .iter()
                .enumerate()
                .all(|(axis, size)| size.is_open() == tensor.openness.is_open(axis))
        };
        let is_multiple = |source: &SymbolSource| source.divisor != 1;
        !(self.symbols.is_empty()
            || self.symbols.iter().any(is_multiple)
            || self.depends_on_elements())
            && self.guards.is_empty()
            && tensors.iter().zip(&self.shapes).all(stays_open)
    }

    /// Whether anything is required of a tensor's elements, and not only of shapes.
    pub fn depends_on_elements(&self) -> bool {
        !self.sizes.is_empty() || !self.constants.is_empty() || !self.uniform.is_empty()
    }
}
