//! Checks the invariants of the loop IR, which back ends rely on.

use super::{
    Block, BufferKind, Inst, Kernel, LoweredFunc, Op, Packing, Phase, Position, Spread, Stmt, Value,
};
use crate::{DType, Index, UnaryOp, Var};

impl LoweredFunc {
    /// Checks that:
    ///
    /// - variables are used only inside their loops, and no loop reuses an enclosing one's;
    /// - operands are earlier results of the same block, with the types that the operation needs;
    /// - `i64` values, and `bool` elements in memory, are scalars;
    /// - accumulators are used only inside a tile that has them, and tiles do not nest;
    /// - no block reads a buffer that it writes, but for the kernel's `updated` ones;
    /// - no kernel writes an argument;
    /// - all of a block's threads reach each barrier;
    /// - packed buffers are written only at load, and outputs and shared ones never then.
    pub fn verify(&self) -> Result<(), String> {
        self.kernels.iter().try_for_each(|kernel| {
            let mut verifier = KernelVerifier {
                lowered: self,
                kernel,
                bound: [&kernel.grid[..], &kernel.threads].concat(),
                diverged: false,
            };
            verifier
                .body(&kernel.body, None)
                .map_err(|why| format!("kernel {}: {why}", kernel.name))
        })
    }
}

struct KernelVerifier<'a> {
    lowered: &'a LoweredFunc,
    kernel: &'a Kernel,
    /// The variables in scope.
    bound: Vec<Var>,
    /// Whether a branch around this statement depends on the thread.
    diverged: bool,
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

impl KernelVerifier<'_> {
    fn body(&mut self, body: &[Stmt], tile: Option<usize>) -> Result<(), String> {
        body.iter().try_for_each(|stmt| match stmt {
            Stmt::Block(block) => self.block(block, tile.unwrap_or(0)),
            Stmt::Flagged(body) => self.body(body, tile),
            Stmt::Sync(_) => require(!self.diverged, "only some threads reach a barrier"),
            Stmt::For { var, start, end, body } => {
                require(!self.bound.contains(var), "a loop reuses an enclosing loop's variable")?;
                self.index(start).and(self.index(end))?;
                self.bound.push(*var);
                self.body(body, tile)?;
                self.bound.pop();
                Ok(())
            }
            Stmt::If { test, then, otherwise } => {
                let before = self.diverged;
                self.diverged |= test.any_var(&mut |var| self.kernel.threads.contains(&var));
                self.index(test).and(self.body(then, tile)).and(self.body(otherwise, tile))?;
                self.diverged = before;
                Ok(())
            }
            Stmt::Tile { count, body } => {
                require(tile.is_none(), "tiles nest").and(self.body(body, Some(*count)))
            }
        })
    }

    fn index(&self, index: &Index) -> Result<(), String> {
        let unbound = index.any_var(&mut |var| !self.bound.contains(&var));
        require(!unbound, "a variable is used outside its loop")
    }

    fn position(&self, position: &Position) -> Result<(), String> {
        if let Spread::Listed(offsets) = &position.spread {
            require(offsets.len() == self.kernel.lanes, "a spread does not list every lane")?;
        }
        self.index(self.kernel.bases.get(position.base).ok_or("no such base")?)
    }

    fn block(&self, block: &Block, accumulators: usize) -> Result<(), String> {
        let mut scalar = Vec::with_capacity(block.insts.len());
        let mut stores = vec![None; self.lowered.buffers.len()];
        for (at, inst) in block.insts.iter().enumerate() {
            let earlier = &block.insts[..at];
            let mut check = || {
                let defined = |v: Value| earlier.get(v.0).is_some_and(|i| !i.op.is_effect());
                require(inst.op.operands().all(defined), "an operand is not an earlier result")?;
                require(well_typed(inst, earlier), "the types do not fit")?;
                scalar.push(self.kernel.lanes == 1 || inst.is_scalar(&scalar));
                require(scalar[at] || inst.dtype != DType::I64, "an i64 differs between lanes")?;
                match &inst.op {
                    Op::Index(position) => self.position(position),
                    Op::Take(number) | Op::Set(number, _) => {
                        require(*number < accumulators, "no such accumulator")
                    }
                    Op::Load(address, _) | Op::Store(address, ..) => {
                        let buffer = self.lowered.buffers.get(address.buffer);
                        let buffer = buffer.ok_or("no such buffer")?;
                        let is_store = inst.op.is_effect();
                        let first_use = *stores[address.buffer].get_or_insert(is_store);
                        let is_updated = self.kernel.updated.contains(&address.buffer);
                        require(
                            first_use == is_store || is_updated,
                            "the block reads what it writes",
                        )?;
                        let (stored, value) = match address.packing {
                            Some(Packing { dtype, count: 1 }) => (dtype, dtype.wide()),
                            Some(Packing { dtype, .. }) => (dtype, DType::I32),
                            None => (inst.dtype, inst.dtype),
                        };
                        let fits = (stored, value) == (buffer.dtype.in_memory(), inst.dtype)
                            && stored.bits() > 4;
                        require(fits, "the buffer has another type")?;
                        require(
                            !is_store || self.may_write(buffer.kind),
                            "the buffer is read-only",
                        )?;
                        let spread = address.position.spread != Spread::NONE;
                        require(!spread || inst.dtype != DType::Bool, "bools are spread out")?;
                        self.position(&address.position)
                    }
                    Op::WarpProduct(product) => {
                        require(!self.diverged, "only some threads take part in a product")?;
                        let exist = product.sums.iter().all(|&sum| sum < accumulators);
                        require(exist, "no such accumulator")
                    }
                    Op::Prefetch(address) => self.position(&address.position),
                    Op::Matrix(op) => {
                        require(self.lowered.extensions.amx, "there are no matrix registers")?;
                        let first = op.address().map(|address| &address.position);
                        first
                            .into_iter()
                            .chain(inst.op.number())
                            .try_for_each(|at| self.position(at))
                    }
                    Op::Copy { to, from, .. } => {
                        let kind = self.lowered.buffers.get(to.buffer).map(|buffer| buffer.kind);
                        require(
                            matches!(kind, Some(BufferKind::Local(_))),
                            "a copy leaves the block",
                        )?;
                        self.position(&to.position).and(self.position(&from.position))
                    }
                    Op::Permute(_, order) => require(
                        order.len() == self.kernel.lanes
                            && order.iter().all(|&lane| usize::from(lane) < order.len()),
                        "a permutation does not name a lane for each lane",
                    ),
                    _ => Ok(()),
                }
            };
            check().map_err(|why| format!("{} = {:?}: {why}", Value(at), inst.op))?;
        }
        Ok(())
    }

    fn may_write(&self, kind: BufferKind) -> bool {
        match kind {
            BufferKind::Argument(_) | BufferKind::Sizes => false,
            BufferKind::Packed => self.kernel.phase == Phase::Load,
            BufferKind::Output(_) | BufferKind::Shared => self.kernel.phase == Phase::Run,
            BufferKind::Scratch | BufferKind::Local(_) => true,
        }
    }
}

fn well_typed(inst: &Inst, earlier: &[Inst]) -> bool {
    let is = |value: Value, dtype| earlier[value.0].dtype == dtype;
    let same = |value| is(value, inst.dtype);
    let is_mask = |mask: Option<Value>| mask.is_none_or(|mask| is(mask, DType::Bool));
    let indirect = inst.op.address().and_then(|address| address.indirect);
    indirect.is_none_or(|offset| is(offset, DType::I32) || is(offset, DType::I64))
        && match inst.op {
            Op::Const(value) => value.dtype() == inst.dtype,
            Op::Lanes(_) => inst.dtype == DType::Bool,
            Op::Index(_) => matches!(inst.dtype, DType::I32 | DType::I64),
            Op::Load(_, mask) => is_mask(mask),
            Op::Copy { exists, inside, .. } => is_mask(exists) && is_mask(inside),
            Op::Store(_, value, mask) => same(value) && is_mask(mask),
            Op::Unary(UnaryOp::Not, a) | Op::Fail(a) | Op::Flag(a) => {
                same(a) && inst.dtype == DType::Bool
            }
            Op::Unary(UnaryOp::Neg | UnaryOp::Abs, a) | Op::Across(_, a) | Op::Set(_, a) => same(a),
            Op::Unary(_, a) => same(a) && inst.dtype.is_float(),
            Op::Binary(op, a, b) if op.is_comparison() => {
                is(a, earlier[b.0].dtype) && inst.dtype == DType::Bool
            }
            Op::Binary(_, a, b) => same(a) && same(b),
            Op::Permute(..) | Op::Unzip { .. } => {
                inst.op.operands().all(same) && inst.dtype.bytes() == 4
            }
            Op::MulAdd(..) => inst.op.operands().all(same) && inst.dtype.is_float(),
            Op::WarpProduct(_) => inst.op.operands().all(same),
            Op::Dot(_, a, b, sum) => is(a, DType::I32) && is(b, DType::I32) && same(sum),
            Op::Field(..) | Op::SubtractParts(..) | Op::Mask(..) => {
                inst.op.operands().all(same) && inst.dtype == DType::I32
            }
            // Floats are joined as `bf16`.
            Op::Join(..) => inst.dtype == DType::I32,
            Op::Divide(a, divisor) => same(a) && inst.dtype == DType::I32 && divisor > 0,
            Op::Select(mask, a, b) => is(mask, DType::Bool) && same(a) && same(b),
            Op::Cast(_) | Op::Take(_) | Op::Matrix(_) | Op::Prefetch(_) => true,
        }
}

#[cfg(test)]
mod tests {
    use super::super::{Address, Buffer};
    use super::*;
    use crate::Interval;

    fn element(buffer: usize) -> Address {
        let position = Position { base: 0, offset: 0, spread: Spread::Stride(1) };
        Address { buffer, position, indirect: None, packing: None }
    }

    fn verify(grid: Vec<Var>, ops: Vec<Op>) -> Result<(), String> {
        let buffer =
            |kind| Buffer { name: "B".into(), dtype: DType::F32, elements: 64.into(), kind };
        let insts = ops.into_iter().map(|op| Inst { op, dtype: DType::F32 }).collect();
        let kernel = Kernel {
            has_rounds: false,
            name: "copy".into(),
            phase: Phase::Run,
            lanes: 8,
            may_flush: false,
            streamed: None,
            updated: Vec::new(),
            names: vec!["i".into()],
            ranges: vec![Interval::below(8)],
            bases: vec![Index::from(Var(0)) * 8],
            grid,
            threads: Vec::new(),
            body: vec![Stmt::Block(Block { insts })],
        };
        let buffers = vec![buffer(BufferKind::Argument(0)), buffer(BufferKind::Output(0))];
        LoweredFunc { buffers, kernels: vec![kernel], ..LoweredFunc::default() }.verify()
    }

    #[test]
    fn broken_invariants_are_named() {
        let copy =
            |from, to| vec![Op::Load(element(from), None), Op::Store(element(to), Value(0), None)];
        assert_eq!(verify(vec![Var(0)], copy(0, 1)), Ok(()));
        let broken = [
            (vec![], copy(0, 1), "outside its loop"),
            (vec![Var(0)], copy(1, 1), "reads what it writes"),
            (vec![Var(0)], copy(1, 0), "read-only"),
            (vec![], vec![Op::Unary(UnaryOp::Neg, Value(0))], "not an earlier result"),
            (vec![], vec![Op::Lanes(1)], "types do not fit"),
            (vec![], vec![Op::Take(0)], "no such accumulator"),
        ];
        for (grid, ops, cause) in broken {
            let error = verify(grid, ops).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
