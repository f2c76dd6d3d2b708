//! The *sized* values of a draft: small tensors whose elements follow from open sizes.
//!
//! Each is evaluated when it is added, as far as that needs no guard. The other elements are
//! evaluated, with guards, only if a shape turns out to depend on them.

use std::rc::Rc;
use std::sync::Arc;

use tunesmith_ir::{DType, Data, Func, Number, Shape, Size, Tensor, ValueId, sizes};

use super::symbolic::Evaluator;
use super::term::{Arithmetic, Term};
use super::{Draft, MAX_SMALL_ELEMENTS};
use crate::error::{Error, Result};
use crate::openness::Label;

/// The most operations in a sized value's node, and the most stages.
const MAX_WORK: f64 = 4096.0;
const MAX_STAGES: usize = 16;
/// The longest chain of nodes that wait for guards, which bounds the depth of recursion.
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub struct SizedValue {
    /// The elements. One is `None` until a guard that it needs has been taken.
    terms: Vec<Option<Term>>,
    /// The node's function and inputs, unless the value is a graph input.
    node: Option<Rc<(Func, Vec<ValueId>)>>,
    /// The length of the longest chain of incomplete values that ends here.
    depth: usize,
}

impl Draft<'_> {
    pub fn is_sized(&self, id: ValueId) -> bool {
        self.sized.contains_key(&id)
    }

    /// Makes a node's output a sized value. Returns `false` if the node is too large for that.
    pub(super) fn add_sized(&mut self, id: ValueId, func: &Func, inputs: &[ValueId]) -> bool {
        let depths = inputs.iter().filter_map(|input| Some(self.sized.get(input)?.depth));
        let depth = 1 + depths.max().unwrap_or(0);
        let count = self.graph.value(id).shape.elements().typical();
        let is_small = count <= MAX_SMALL_ELEMENTS && func.stages.len() <= MAX_STAGES;
        if !is_small || depth > MAX_DEPTH || func.work() > MAX_WORK {
            return false;
        }
        let terms = (0..count as usize).map(|position| self.compute(func, inputs, position, false));
        let terms: Vec<_> = terms.collect();
        let node = terms.contains(&None).then(|| (func.clone(), inputs.to_vec()).into());
        let depth = if node.is_some() { depth } else { 0 };
        self.sized.insert(id, SizedValue { terms, node, depth });
        true
    }

    /// Binds symbols to the elements of a graph input that is a few integers. If the input is
    /// fixed, only its labelled elements are open. If it depends on data, its positive elements
    /// are.
    pub(super) fn add_sized_input(&mut self, id: ValueId, index: usize) {
        let (live, value) = (&self.live[index], self.graph.value(id));
        let (labels, count) = (live.openness.elements(), value.shape.elements().typical());
        let is_small = value.shape == live.array.shape() && count <= MAX_SMALL_ELEMENTS;
        if !self.witness.is_open() || !is_small || live.is_fixed && labels.is_empty() {
            return;
        }
        let element = |position: usize| {
            let number = live.array.integer(position)?;
            let unlabelled = (!live.is_fixed && number > 0).then_some(Label::UNRELATED);
            Some((number, labels.get(position).copied().flatten().or(unlabelled)))
        };
        let Some(elements) = (0..count as usize).map(element).collect::<Option<Vec<_>>>() else {
            return;
        };
        let sizes = self.witness.sizes_of(index, &elements);
        if sizes.is_open() {
            let terms = sizes.iter().map(|&size| Some(Term::integer(value.dtype, size))).collect();
            self.sized.insert(id, SizedValue { terms, node: None, depth: 0 });
            self.work.insert(id, 0.0);
        }
    }

    /// The elements of a sized value, if none of them is open after all.
    pub fn folded(&self, id: ValueId) -> Option<Arc<Tensor>> {
        let number = |term: &Option<Term>| match term {
            Some(Term::Number(number)) => Some(*number),
            _ => None,
        };
        self.tensor(id, self.sized.get(&id)?.terms.iter().map(number).collect::<Option<_>>()?)
    }

    /// The elements of a sized value of integers, if they are known without another guard.
    pub fn known_sizes(&self, id: ValueId) -> Option<Vec<Size>> {
        let value = self.sized.get(&id).filter(|_| !self.graph.value(id).dtype.is_float())?;
        value.terms.iter().map(|&term| term?.as_size()).collect()
    }

    /// The elements of a value as sizes, if they are whole numbers that may be open. It takes the
    /// guards that this needs, and binds symbols to a graph input.
    pub fn open_sizes(&mut self, id: ValueId) -> Option<Vec<Size>> {
        if let Some(index) = self.request_index_of(id)
            && !self.is_sized(id)
            && !self.elements.contains_key(&id)
        {
            let shape = &mut self.graph.values[id.0].shape;
            *shape = sizes(&self.witness.fixed_shape(shape));
            self.add_sized_input(id, index);
        }
        let positions = 0..self.sized.get(&id)?.terms.len();
        let size = |at| Some(self.witness.simplest(self.term(id, at, true)?.as_size()?));
        positions.map(size).collect()
    }

    /// The elements of a sized value as numbers, which pins the sizes in them.
    pub(super) fn pinned(&mut self, id: ValueId) -> Result<Arc<Tensor>> {
        let (arithmetic, dtype) = (self.arithmetic(true), self.graph.value(id).dtype);
        let positions = 0..self.sized[&id].terms.len();
        let numbers = positions.map(|at| arithmetic.pin(self.term(id, at, true)?, dtype));
        let tensor = numbers.collect::<Option<_>>().and_then(|numbers| self.tensor(id, numbers));
        tensor.ok_or_else(|| Error::Refused("an index is out of range".into()))
    }

    /// An element of a value that is decided.
    fn term(&mut self, id: ValueId, position: usize, may_guard: bool) -> Option<Term> {
        let Some(value) = self.sized.get(&id) else {
            return Some(Term::Number(self.evaluate(id).ok()?.get(position).into()));
        };
        if value.terms[position].is_some() || !may_guard {
            return value.terms[position];
        }
        let (func, inputs) = &*value.node.clone()?;
        let term = self.compute(func, inputs, position, true);
        self.sized.get_mut(&id)?.terms[position] = term;
        term
    }

    fn compute(
        &mut self,
        func: &Func,
        inputs: &[ValueId],
        position: usize,
        may_guard: bool,
    ) -> Option<Term> {
        let (arithmetic, output) = (self.arithmetic(may_guard), func.outputs[0]);
        let mut argument = |number: usize, at, may_guard| self.term(inputs[number], at, may_guard);
        match Evaluator::new(func, arithmetic, &mut argument).element(output, position)? {
            Term::Number(Number::Float(value)) if func.tensor(output).dtype == DType::F32 => {
                Some(Term::Number(Number::Float((value as f32).into())))
            }
            term => Some(term),
        }
    }

    fn tensor(&self, id: ValueId, numbers: Vec<Number>) -> Option<Arc<Tensor>> {
        let value = self.graph.value(id);
        let data = Data::collect(value.dtype, numbers.into_iter());
        Tensor::new(value.shape.fixed()?, data).map(Arc::new)
    }
}

impl<'a> Draft<'a> {
    fn arithmetic(&self, may_guard: bool) -> Arithmetic<'a> {
        Arithmetic { witness: self.witness, may_guard }
    }
}
