//! Answers the importer's questions about open sizes, from the request's real values.
//!
//! What cannot be proved is looked up in the *witness*, and the answer is recorded as a guard:
//!
//! ```text
//! at_most(n, 512)           guard  512 - n >= 0,  which becomes the range of n
//! equal(total, past + n)    total is replaced by past + n
//! fixed(n)                  n is replaced by 7
//! ```
//!
//! Nothing else may see the witness. An import then depends only on the answers, so it is right for
//! every request that gives the same ones. After a replacement, the sizes that the importer holds
//! are still true but no longer simplest, so it finishes its pass and starts again.

mod ranges;
mod settle;
mod solve;
mod typical;

use std::cell::RefCell;
use std::sync::Arc;

use tunesmith_ir::{Func, Shape, Size, SizeSymbol, Tensor, VerifyError};

pub use self::settle::Settled;
use crate::domain::{Domain, Guard, Relation, SymbolPlace, SymbolSource, Uniform};
use crate::error::Result;
use crate::openness::{Label, Openness};
use crate::tensors;

/// The default witness is that of a fixed import. It makes no symbols.
#[derive(Clone, Default)]
pub struct Witness {
    is_open: bool,
    state: RefCell<Assumptions>,
}

#[derive(Clone, Default)]
struct Assumptions {
    /// All that has been assumed, in every pass. Its symbols include those that were replaced.
    domain: Domain,
    /// For each symbol, its value in the request.
    values: Vec<i64>,
    /// For each symbol, the label of its place.
    labels: Vec<Label>,
    /// For each symbol, what it stands for in terms of the symbols that remain.
    meanings: Vec<Size>,
    replacements: usize,
    /// Whether a size could not be evaluated, which makes the answers worthless.
    has_overflowed: bool,
}

impl Witness {
    pub fn open() -> Self {
        Self { is_open: true, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Forgets all that was assumed since an earlier copy was made.
    pub fn roll_back(&self, earlier: Self) {
        self.state.replace(earlier.state.into_inner());
    }

    /// Gives sizes to the dimensions of the request's next tensor.
    pub fn add_tensor(&self, shape: &[i64], openness: &Openness) {
        let state = &mut *self.state.borrow_mut();
        let tensor = state.domain.shapes.len();
        let size = |(axis, &extent): (usize, &i64)| match openness.axis(axis) {
            Some(label) if self.is_open && extent > 0 => {
                state.size_at(tensor, SymbolPlace::Axis(axis), extent, label)
            }
            _ => extent.into(),
        };
        let sizes = shape.iter().enumerate().map(size).collect();
        state.domain.shapes.push(sizes);
    }

    /// The shape of the request's tensor at this position.
    pub fn shape_of(&self, tensor: usize) -> Vec<Size> {
        self.simplest_shape(&self.state.borrow().domain.shapes[tensor])
    }

    /// The elements of one of the request's tensors, as sizes. Those without a label are fixed.
    pub fn sizes_of(&self, tensor: usize, elements: &[(i64, Option<Label>)]) -> Vec<Size> {
        let state = &mut *self.state.borrow_mut();
        if let Some((_, sizes)) = state.domain.sizes.iter().find(|(other, _)| *other == tensor) {
            return sizes.iter().map(|&size| state.simplest(size)).collect();
        }
        let size = |(position, &(value, label)): (usize, &(i64, Option<Label>))| match label {
            Some(label) => state.size_at(tensor, SymbolPlace::Element(position), value, label),
            None => value.into(),
        };
        let sizes: Vec<_> = elements.iter().enumerate().map(size).collect();
        state.domain.sizes.push((tensor, sizes.clone()));
        sizes
    }

    /// Records that the elements of one of the request's tensors are used as constants.
    pub fn assume_elements(&self, tensor: usize, elements: &Arc<Tensor>) {
        let constants = &mut self.state.borrow_mut().domain.constants;
        if constants.iter().all(|(other, _)| *other != tensor) {
            constants.push((tensor, Arc::clone(elements)));
        }
    }

    pub fn assume_uniform(&self, condition: Uniform) {
        let uniform = &mut self.state.borrow_mut().domain.uniform;
        uniform.extend((!uniform.contains(&condition)).then_some(condition));
    }

    /// A size in this request. Nothing may be decided by it without a guard.
    pub fn value(&self, size: Size) -> i64 {
        size.eval(&self.state.borrow().values).unwrap_or(i64::MAX)
    }

    /// How many symbols have been replaced so far.
    pub fn replacements(&self) -> usize {
        self.state.borrow().replacements
    }

    /// The size in terms of the symbols that have not been replaced.
    pub fn simplest(&self, size: impl Into<Size>) -> Size {
        self.state.borrow().simplest(size.into())
    }

    pub fn simplest_shape(&self, shape: &[Size]) -> Vec<Size> {
        shape.iter().map(|&size| self.simplest(size)).collect()
    }

    /// Whether `a <= b`, if that is known without a guard.
    pub fn proves_at_most(&self, a: Size, b: Size) -> Option<bool> {
        let (a, b) = (self.simplest(a), self.simplest(b));
        if a.is_at_most(b) { Some(true) } else { (b + 1).is_at_most(a).then_some(false) }
    }

    /// Whether `a == b`, if that is known without a guard.
    pub fn proves_equal(&self, a: Size, b: Size) -> Option<bool> {
        let (a, b) = (self.simplest(a), self.simplest(b));
        if a == b || !a.is_open() && !b.is_open() {
            return Some(a == b);
        }
        ((a + 1).is_at_most(b) || (b + 1).is_at_most(a)).then_some(false)
    }

    pub fn at_most(&self, a: impl Into<Size>, b: impl Into<Size>) -> bool {
        let (a, b) = (a.into(), b.into());
        self.proves_at_most(a, b).unwrap_or_else(|| {
            let state = &mut *self.state.borrow_mut();
            let slack = state.simplest(b - a);
            let holds = state.value(slack) >= 0;
            state.assume(if holds { slack } else { -slack - 1 }, Relation::NonNegative);
            holds
        })
    }

    pub fn equal(&self, a: impl Into<Size>, b: impl Into<Size>) -> bool {
        let (a, b) = (a.into(), b.into());
        self.proves_equal(a, b).unwrap_or_else(|| {
            let state = &mut *self.state.borrow_mut();
            let difference = solve::reduced(state.simplest(a - b));
            let holds = state.value(difference) == 0;
            state.assume(difference, if holds { Relation::Zero } else { Relation::NonZero });
            holds
        })
    }

    pub fn same_shape(&self, a: &[Size], b: &[impl Into<Size> + Copy]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.equal(a, b))
    }

    /// Whether `low <= size <= high`.
    pub fn between(&self, size: Size, low: impl Into<Size>, high: impl Into<Size>) -> bool {
        self.at_most(low, size) && self.at_most(size, high)
    }

    /// The smaller size. Unlike [`Size::min`], it takes a guard to keep the result simple.
    pub fn min(&self, a: Size, b: impl Into<Size>) -> Size {
        let b = b.into();
        if self.proves_at_most(b, a) == Some(true) || !self.at_most(a, b) { b } else { a }
    }

    /// The larger size. Unlike [`Size::max`], it takes a guard to keep the result simple.
    pub fn max(&self, a: Size, b: impl Into<Size>) -> Size {
        let b = b.into();
        if self.proves_at_most(a, b) == Some(true) || !self.at_most(b, a) { b } else { a }
    }

    /// `size / divisor`, if nothing remains. The divisor must be positive.
    pub fn divide(&self, size: Size, divisor: impl Into<Size>) -> Option<Size> {
        let (size, divisor) = (self.simplest(size), self.simplest(divisor));
        size.div_exact(divisor).or_else(|| {
            let (size, divisor) = solve::cancelled(size, divisor);
            let quotient = size.div_floor(divisor);
            self.equal(quotient * divisor, size).then(|| self.simplest(quotient))
        })
    }

    /// `size / divisor`, rounded toward zero. The divisor must be positive.
    pub fn truncate(&self, size: Size, divisor: i64) -> Size {
        match size.most() > 0 && self.at_most(0, size) {
            true => size.div_floor(divisor),
            false => size.div_ceil(divisor),
        }
    }

    /// *Pins* the size: the segment will serve only this value of each symbol in it.
    pub fn fixed(&self, size: Size) -> i64 {
        size.fixed().unwrap_or_else(|| {
            let state = &mut *self.state.borrow_mut();
            let size = state.simplest(size);
            for symbol in solve::symbols_of(size) {
                state.replace(symbol, state.values[symbol.number].into());
            }
            state.solve_equalities();
            state.value(size)
        })
    }

    pub fn fixed_shape(&self, shape: &[Size]) -> Vec<i64> {
        shape.iter().map(|&size| self.fixed(size)).collect()
    }

    /// The size if it is positive, and otherwise its number. So an open extent is never zero.
    pub fn extent(&self, size: Size) -> Size {
        if self.at_most(1, size) {
            return size;
        }
        if self.equal(size, 0) { 0.into() } else { self.fixed(size).into() }
    }

    /// The number of elements. Refuses a shape that is beyond the limits in this request.
    pub fn count(&self, shape: &[Size]) -> Result<Size> {
        let state = &mut *self.state.borrow_mut();
        tensors::check_shape(&Vec::from_iter(shape.iter().map(|&size| state.value(size))))?;
        Ok(shape.elements())
    }

    /// Verifies a function as it is in this request.
    pub fn verify(&self, func: &Func) -> std::result::Result<(), VerifyError> {
        if !self.is_open || !func.is_open() {
            return func.verify();
        }
        let (mut func, values) = (func.clone(), &self.state.borrow().values);
        func.map_sizes(&|symbol| values[symbol.number].into());
        func.verify()
    }
}

impl Assumptions {
    fn simplest(&self, size: Size) -> Size {
        match self.replacements {
            0 => size,
            _ => size.substitute(&|symbol| self.meanings[symbol.number]),
        }
    }

    fn value(&mut self, size: Size) -> i64 {
        let value = size.eval(&self.values);
        self.has_overflowed |= value.is_none();
        value.unwrap_or(1)
    }

    /// The size that stands for an open number of the request. Equal numbers of one class share a
    /// symbol.
    fn size_at(&mut self, tensor: usize, place: SymbolPlace, number: i64, label: Label) -> Size {
        let (value, divisor) = (number.saturating_abs(), number.signum());
        if !(1..=SizeSymbol::MAX).contains(&value) {
            return number.into();
        }
        let is_peer =
            |&other: &usize| label.class.is_some() && self.labels[other].class == label.class;
        let peers = Vec::from_iter((0..self.labels.len()).filter(is_peer));
        if let Some(&peer) = peers.iter().find(|&&peer| self.values[peer] == value) {
            return self.meanings[peer] * divisor;
        }
        let symbol = SizeSymbol::new(self.values.len(), label.typical);
        let size = self.add_symbol(SymbolSource { symbol, tensor, place, divisor }, value, label);
        for peer in peers {
            self.assume(size - self.meanings[peer], Relation::NonZero);
        }
        size * divisor
    }

    fn add_symbol(&mut self, source: SymbolSource, value: i64, label: Label) -> Size {
        self.domain.symbols.push(source);
        self.values.push(value);
        self.labels.push(label);
        self.meanings.push(source.symbol.into());
        source.symbol.into()
    }

    fn assume(&mut self, size: Size, relation: Relation) {
        let guard = Guard { size, relation };
        if !self.domain.guards.contains(&guard) {
            self.domain.guards.push(guard);
            if relation == Relation::Zero {
                self.solve_equalities();
            }
        }
    }

    fn replace(&mut self, symbol: SizeSymbol, by: Size) {
        let replace = |other: SizeSymbol| if other == symbol { by } else { other.into() };
        self.meanings.iter_mut().for_each(|size| *size = size.substitute(&replace));
        self.replacements += 1;
    }
}
