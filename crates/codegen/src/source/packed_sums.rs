//! Packs a tile's sums of products into wide vectors, for a CPU that runs OpenCL. Its compiler
//! would not vectorize them to more than four lanes by itself.
//!
//! ```text
//! a0 = x * B[p] + a0  ..  a15 = x * B[p + 15] + a15      =>      w0 = x * vload16(0, &B[p]) + w0
//! ```

use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, Block, Op, Stmt, Value, for_each_block};

use super::Writer;

const WIDTHS: [usize; 2] = [16, 8];

/// For each accumulator, the factors of the terms that it gets, in order.
type Sums = Vec<Vec<[Value; 2]>>;

/// The block's sums, if it only adds products to accumulators, and equally many to each.
fn sums_of(block: &Block) -> Option<Sums> {
    let mut sums = Sums::new();
    for inst in block.insts.iter().filter(|inst| inst.op.is_effect()) {
        let (&Op::Set(number, mut value), DType::F32) = (&inst.op, inst.dtype) else { return None };
        let mut terms = Vec::new();
        while let Op::MulAdd(a, b, before) = block.insts[value.0].op {
            terms.push([a, b]);
            value = before;
        }
        terms.reverse();
        let is_like_the_others = sums.first().is_none_or(|first| first.len() == terms.len());
        (block.insts[value.0].op == Op::Take(number) && number == sums.len() && is_like_the_others)
            .then_some(())?;
        sums.push(terms);
    }
    Some(sums).filter(|sums| sums.first().is_some_and(|terms| !terms.is_empty()))
}

/// If the values are loads of consecutive elements, returns the first one's address and mask.
fn consecutive_loads<'a>(
    block: &'a Block,
    values: &[Value],
) -> Option<(&'a Address, Option<Value>)> {
    let Op::Load(first @ Address { packing: None, .. }, mask) = &block.insts[values[0].0].op else {
        return None;
    };
    let is_in_line = |(lane, value): (i64, &Value)| {
        let mut expected = first.clone();
        expected.position.offset += lane;
        block.insts[value.0].op == Op::Load(expected, *mask)
    };
    (first.indirect.is_none() && (0..).zip(values).all(is_in_line)).then_some((first, *mask))
}

fn are_all_equal(values: &[Value]) -> bool {
    values.iter().all(|&value| value == values[0])
}

fn factors(group: &[Vec<[Value; 2]>], term: usize, side: usize) -> Vec<Value> {
    group.iter().map(|terms| terms[term][side]).collect()
}

/// Returns the widest vector that suits a tile's sums, and the number of those sums.
pub fn packing(tile: &[Stmt]) -> Option<(usize, usize)> {
    let mut found = None;
    for_each_block(tile, &mut |block| {
        let Some(sums) = sums_of(block) else { return };
        let is_cheap = |values: Vec<Value>| {
            are_all_equal(&values) || consecutive_loads(block, &values).is_some()
        };
        let suits = |&width: &usize| {
            sums.len() % width == 0
                && sums
                    .chunks(width)
                    .all(|group| (0..2).all(|side| is_cheap(factors(group, 0, side))))
        };
        found = WIDTHS.into_iter().find(suits).map(|width| (width, sums.len()));
    });
    found
}

impl Writer<'_> {
    pub(super) fn accumulator(&self, number: usize) -> String {
        match self.packing {
            Some((width, count)) if number < count => {
                format!("w{}.s{:x}", number / width, number % width)
            }
            _ => format!("a{number}"),
        }
    }

    /// If this is the block whose sums are packed, writes it and returns true.
    pub(super) fn packed_block(&mut self, block: &Block) -> bool {
        let Some(((width, _), sums)) = self.packing.zip(sums_of(block)) else { return false };
        let (mut live, mut updates) = (vec![false; block.insts.len()], Vec::new());
        for term in 0..sums[0].len() {
            for (number, group) in sums.chunks(width).enumerate() {
                let sides = [0, 1].map(|side| factors(group, term, side));
                for values in &sides {
                    match consecutive_loads(block, values) {
                        Some((_, mask)) => mask.into_iter().for_each(|mask| live[mask.0] = true),
                        None => values.iter().for_each(|value| live[value.0] = true),
                    }
                }
                updates.push((number, sides));
            }
        }
        for (at, inst) in block.insts.iter().enumerate().rev() {
            if live[at] {
                inst.op.operands().for_each(|operand| live[operand.0] = true);
            }
        }
        let (names, kind) = (self.thread_block(block, &live), format!("float{width}"));
        for (number, sides) in updates {
            let [a, b] = sides.map(|mut values| {
                let Some((address, mask)) = consecutive_loads(block, &values) else {
                    values.truncate(if are_all_equal(&values) { 1 } else { width });
                    return self.dialect.vector(
                        &kind,
                        &Vec::from_iter(values.iter().map(|value| names[value.0].clone())),
                    );
                };
                let (buffer, at) =
                    (&self.buffers[address.buffer], self.position(&address.position, 0));
                let load = format!("vload{width}(0, &{buffer}[{at}])");
                mask.map_or(load.clone(), |mask| {
                    format!("({} ? {load} : ({kind})(0))", names[mask.0])
                })
            });
            self.line(format!(
                "w{number} = {};",
                self.dialect.mul_add(DType::F32, &a, &b, &format!("w{number}"))
            ));
        }
        true
    }
}
