//! Adds the terms of a `dot` loop with one instruction.
//!
//! Integer products that are scaled, as in `f32(A[k] * W[k]) * S[k / 32]`, are summed as integers
//! for as long as their scales stay the same.

use tunesmith_ir::loops::{Op, Value};
use tunesmith_ir::{BinaryOp, DType, Product};

use super::{PartialResult, RegisterTile};
use crate::dot::DotInstruction;
use crate::lower::emit::VectorEmitter;

/// A sum of integer products that has yet to be scaled.
#[derive(Clone)]
pub(super) struct Unscaled {
    sum: Value,
    scales: Vec<Value>,
    offset: Option<Value>,
    /// The number of terms that always count, and the masks of the others.
    terms: i64,
    masks: Vec<Value>,
}

impl RegisterTile<'_> {
    /// Evaluates something for each term of the current dot product.
    pub(super) fn for_each_member<T>(
        &self,
        emitter: &mut VectorEmitter,
        evaluate: impl Fn(&mut VectorEmitter) -> T,
    ) -> Vec<T> {
        let dot = self.stage.dot.expect("the stage has a dot product");
        let results = (0..dot.extent).map(|member| {
            emitter.point[dot.var.0] = member;
            evaluate(emitter)
        });
        let results = results.collect();
        emitter.point[dot.var.0] = 0;
        results
    }

    pub(super) fn add_dot(
        &self,
        emitter: &mut VectorEmitter,
        DotInstruction { kind, is_swapped }: DotInstruction,
        chain: &mut PartialResult,
    ) {
        let (_, term, dtype) = self.reduction();
        let Product { mut factors, scales, offset } =
            Product::of(term, &self.scheduled.func.tensors).expect("it has an instruction");
        if is_swapped {
            factors.reverse();
        }
        let kept = self.for_each_member(emitter, |emitter| {
            let mask = self.member_mask(emitter);
            let [none, all] = [0, -1].map(|bits| emitter.builder.integer(DType::I32, bits));
            match mask {
                None => none,
                Some(None) => all,
                Some(Some(mask)) => emitter.builder.select(mask, all, none),
            }
        });
        let (kept, all) = (emitter.builder.word(&kept), emitter.builder.integer(DType::I32, -1));
        let [a, b] = factors.map(|factor| {
            let members = self.for_each_member(emitter, |emitter| emitter.value(factor));
            let word = emitter.builder.word(&members);
            if kept == all { word } else { emitter.builder.pure(Op::Mask(word, kept), DType::I32) }
        });
        let Some(scales) = scales else {
            chain.sum = emitter.builder.append(Op::Dot(kind, a, b, chain.sum), dtype);
            return;
        };
        let mut scales = Vec::from_iter(scales.into_iter().map(|scale| emitter.value(scale)));
        let mut offset = offset.map(|offset| emitter.value(offset));
        // A term that does not count may read a scale that is not finite.
        if let Some(Some(counts)) = self.any_member(emitter) {
            let zero = emitter.builder.integer(dtype, 0);
            for value in scales.iter_mut().chain(&mut offset) {
                *value = emitter.builder.select(counts, *value, zero);
            }
        }
        if chain.unscaled.as_ref().is_some_and(|it| (&it.scales, it.offset) != (&scales, offset)) {
            apply_scales(emitter, chain);
        }
        let sum = emitter.builder.integer(DType::I32, 0);
        let fresh = Unscaled { sum, scales, offset, terms: 0, masks: Vec::new() };
        let unscaled = chain.unscaled.get_or_insert(fresh);
        unscaled.sum = emitter.builder.append(Op::Dot(kind, a, b, unscaled.sum), DType::I32);
        for mask in self.for_each_member(emitter, |emitter| self.member_mask(emitter)) {
            unscaled.terms += i64::from(mask == Some(None));
            unscaled.masks.extend(mask.flatten());
        }
    }

    /// The mask of the lanes in which any term of the dot product counts, in the form of
    /// [`Self::member_mask`].
    pub(super) fn any_member(&self, emitter: &mut VectorEmitter) -> Option<Option<Value>> {
        let masks = self.for_each_member(emitter, |emitter| self.member_mask(emitter));
        masks
            .into_iter()
            .flatten()
            .reduce(|a, b| a.zip(b).map(|(a, b)| emitter.builder.binary(BinaryOp::Or, a, b)))
    }
}

/// Adds the integer sum so far, if there is one, to the float sum.
pub(super) fn apply_scales(emitter: &mut VectorEmitter, chain: &mut PartialResult) {
    let Some(Unscaled { sum, scales, offset, terms, masks }) = chain.unscaled.take() else {
        return;
    };
    let builder = &mut emitter.builder;
    let mut value = builder.cast(sum, DType::F32);
    if let Some(offset) = offset {
        let [zero, times] = [0, -terms].map(|number| builder.integer(DType::F32, number));
        value = builder.pure(Op::MulAdd(offset, times, value), DType::F32);
        for mask in masks {
            let counted = builder.select(mask, offset, zero);
            value = builder.binary(BinaryOp::Sub, value, counted);
        }
    }
    let op = match scales.split_last() {
        Some((&last, others)) => {
            value = others
                .iter()
                .fold(value, |value, &scale| builder.binary(BinaryOp::Mul, value, scale));
            Op::MulAdd(value, last, chain.sum)
        }
        None => Op::Binary(BinaryOp::Add, chain.sum, value),
    };
    chain.sum = builder.append(op, DType::F32);
}
