//! Instruction selection: rewrites a block as machine instructions on virtual registers.

mod adjacent_loads;
mod dots;
mod doubles;
mod narrow;
mod operations;

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;
use tunesmith_ir::loops::{
    Address, Block, Inst, MatrixOp, MatrixRows, Op, Position, Spread, Value,
};
use tunesmith_ir::{BinaryOp, DType, Extensions, Scalar, UnaryOp};

use crate::Error;
use crate::machine::{Alu, Home, Instruction, Loadable, Location, Machine, Matrix};
use adjacent_loads::AdjacentLoads;
use dots::HalfSums;

/// A virtual register, named by the position of its [`Definition`].
pub type VirtualReg = usize;

/// How a virtual register gets its value.
pub enum Definition {
    /// The value on entry to the block of the accumulator whose number is this position.
    Incoming,
    /// A value that is loaded only when it is used, and again if it was evicted meanwhile.
    Fetch(Loadable),
    Run(Instruction, SmallVec<[VirtualReg; 3]>),
    /// Names the lower and the upper lanes of a vector of `f64`. No instruction has it as a source.
    Pair([VirtualReg; 2]),
}

/// A block as machine instructions, before register allocation.
pub struct SelectedBlock {
    pub definitions: Vec<Definition>,
    /// What each accumulator must hold as the block ends.
    pub outgoing: Vec<Option<VirtualReg>>,
}

/// Finds the home of a cursor, given its buffer and base. The cursor zero has none.
type HomeLookup<'a> = &'a dyn Fn(Option<usize>, usize) -> Option<Home>;

pub fn block<M: Machine>(
    machine: &mut M,
    block: &Block,
    accumulators: usize,
    extensions: Extensions,
    streamed: Option<usize>,
    homes: HomeLookup,
) -> Result<SelectedBlock, Error> {
    let mut selector = Selector {
        lanes: machine.isa().lanes() as usize,
        machine,
        block,
        homes,
        extensions,
        streamed,
        definitions: (0..accumulators).map(|_| Definition::Incoming).collect(),
        outgoing: (0..accumulators).map(Some).collect(),
        results: Vec::with_capacity(block.insts.len()),
        is_scalar: Vec::with_capacity(block.insts.len()),
        splats: Vec::new(),
        pointers: Vec::new(),
        looked_up: Vec::new(),
        in_frame: None,
        stored: block
            .insts
            .iter()
            .filter(|it| it.op.is_store())
            .flat_map(|it| it.op.address())
            .map(|it| it.buffer)
            .collect(),
        adjacent_loads: if M::HAS_LANE_ACCESS {
            AdjacentLoads::of(block)
        } else {
            AdjacentLoads::default()
        },
        factors: Vec::new(),
        half_sums: HashMap::new(),
    };
    for (inst, live) in block.insts.iter().zip(block.live()) {
        selector.is_scalar.push(inst.is_scalar(&selector.is_scalar));
        let result = if live { selector.inst(inst)? } else { VirtualReg::MAX };
        selector.results.push(result);
    }
    remove_unused(&mut selector.definitions, &selector.outgoing);
    Ok(SelectedBlock { definitions: selector.definitions, outgoing: selector.outgoing })
}

/// Drops the roundings that a conversion has absorbed, and the widenings of sums that went on in
/// halves.
fn remove_unused(definitions: &mut [Definition], outgoing: &[Option<VirtualReg>]) {
    let mut is_used = vec![false; definitions.len()];
    outgoing.iter().flatten().for_each(|&value| is_used[value] = true);
    for (at, definition) in definitions.iter_mut().enumerate().rev() {
        match definition {
            Definition::Run(
                Instruction::Round | Instruction::Alu(Alu::MulAddHalves | Alu::IntAdd),
                _,
            ) if !is_used[at] => {
                *definition = Definition::Fetch(Loadable::Zero);
            }
            Definition::Run(_, sources) => sources.iter().for_each(|&value| is_used[value] = true),
            _ => {}
        }
    }
}

pub struct Selector<'a, M> {
    pub machine: &'a mut M,
    block: &'a Block,
    homes: HomeLookup<'a>,
    extensions: Extensions,
    /// The buffer that is stored past the caches.
    streamed: Option<usize>,
    pub lanes: usize,
    pub definitions: Vec<Definition>,
    pub outgoing: Vec<Option<VirtualReg>>,
    /// The virtual register of each IR instruction so far, by its position in the block.
    pub results: Vec<VirtualReg>,
    pub is_scalar: Vec<bool>,
    splats: Vec<(u64, VirtualReg)>,
    pointers: Vec<((usize, usize), Home)>,
    /// The pointers that indirect offsets have moved, and the one that the frame holds now.
    looked_up: Vec<((usize, usize, Value), VirtualReg)>,
    in_frame: Option<VirtualReg>,
    /// The buffers that the block writes.
    stored: HashSet<usize>,
    adjacent_loads: AdjacentLoads,
    /// The loads that by-lane multiplications share.
    factors: Vec<(Loadable, VirtualReg)>,
    /// How each dot product of bytes that took several instructions was summed.
    half_sums: HashMap<VirtualReg, HalfSums>,
}

impl<M: Machine> Selector<'_, M> {
    pub fn push(&mut self, definition: Definition) -> VirtualReg {
        self.definitions.push(definition);
        self.definitions.len() - 1
    }

    pub fn run(&mut self, instruction: Instruction, sources: &[VirtualReg]) -> VirtualReg {
        self.push(Definition::Run(instruction, sources.into()))
    }

    pub fn alu(&mut self, op: Alu, a: VirtualReg, b: VirtualReg) -> VirtualReg {
        self.run(Instruction::Alu(op), &[a, b])
    }

    pub fn mul_add(&mut self, a: VirtualReg, b: VirtualReg, c: VirtualReg) -> VirtualReg {
        self.run(Instruction::MulAdd, &[c, a, b])
    }

    pub fn choose(&mut self, mask: VirtualReg, yes: VirtualReg, no: VirtualReg) -> VirtualReg {
        self.run(Instruction::Blend, &[mask, no, yes])
    }

    fn constant(&mut self, lane: impl Fn(usize) -> u32) -> VirtualReg {
        let lanes: SmallVec<[u32; 16]> = (0..self.lanes).map(lane).collect();
        let memory = match lanes.iter().all(|&bits| bits == 0) {
            true => Loadable::Zero,
            false => Loadable::Vector(self.machine.constant(&lanes)),
        };
        self.push(Definition::Fetch(memory))
    }

    /// A constant with the same 64 bits in every pair of lanes.
    fn repeated(&mut self, bits: u64) -> VirtualReg {
        if let Some(&(_, known)) = self.splats.iter().find(|&&(pattern, _)| pattern == bits) {
            return known;
        }
        let splat = self.constant(|lane| (bits >> (lane % 2 * 32)) as u32);
        self.splats.push((bits, splat));
        splat
    }

    pub fn bits(&mut self, bits: u32) -> VirtualReg {
        self.repeated(u64::from(bits) << 32 | u64::from(bits))
    }

    pub fn scalar(&mut self, value: Scalar) -> VirtualReg {
        match value {
            Scalar::Bool(true) => self.bits(!0),
            Scalar::I64(_) | Scalar::F64(_) => self.repeated(value.bits()),
            _ => self.bits(value.bits() as u32),
        }
    }

    pub fn not(&mut self, mask: VirtualReg) -> VirtualReg {
        let ones = self.bits(!0);
        self.alu(Alu::Xor, mask, ones)
    }

    fn inst(&mut self, inst: &Inst) -> Result<VirtualReg, Error> {
        let dtype = inst.dtype;
        if dtype == DType::F64
            && let Some(result) = self.double_inst(inst)?
        {
            return Ok(result);
        }
        let get = |value: Value| self.results[value.0];
        Ok(match inst.op {
            Op::Const(value) => self.scalar(value),
            Op::Lanes(bits) => self.constant(|lane| 0u32.wrapping_sub(bits >> lane & 1)),
            Op::Index(ref position) => self.index(position, dtype)?,
            Op::Load(ref address @ Address { packing: Some(packing), .. }, mask) => {
                self.load_narrow(address, packing, mask)?
            }
            Op::Store(ref address @ Address { packing: Some(packing), .. }, value, mask) => {
                self.store_narrow(address, packing, get(value), mask)?
            }
            Op::Dot(kind, a, b, sum) => self.dot(kind, [a, b], sum),
            Op::Field(a, field) => self.field(get(a), field),
            Op::Join(low, high, bits) => self.join(low, high, bits),
            Op::SubtractParts(a, b, parts) => self.subtract_parts(get(a), get(b), parts),
            Op::Mask(a, b) => self.alu(Alu::And, get(a), get(b)),
            Op::Load(ref address, mask) => self.load(address, mask, dtype)?,
            Op::Store(ref address, value, mask) => self.store(address, get(value), mask, dtype)?,
            Op::Unary(op, a) => self.unary(op, dtype, get(a)),
            Op::Binary(op, a, b) => self.binary_on_values(op, a, b),
            Op::MulAdd(a, b, c) => self.mul_add_on_values(a, b, get(c)),
            Op::Divide(a, divisor) => self.run(Instruction::IntDivide(divisor), &[get(a)]),
            Op::Select(mask, yes, no) if self.is_cleared_outside(mask, yes, no) => get(yes),
            Op::Select(mask, yes, no) => self.choose(get(mask), get(yes), get(no)),
            Op::Cast(a) => match (dtype, &self.block.insts[a.0]) {
                (DType::I32, &Inst { op: Op::Unary(UnaryOp::Round, x), dtype: DType::F32 }) => {
                    self.run(Instruction::RoundToInt, &[get(x)])
                }
                (_, operand) => self.cast(get(a), operand.dtype, dtype, self.is_scalar[a.0]),
            },
            Op::Across(op, a) => (0..self.lanes.ilog2()).rev().fold(get(a), |folded, level| {
                let swapped = self.run(Instruction::Swap(1 << level), &[folded]);
                self.binary(op.combiner(), dtype, folded, swapped)
            }),
            Op::Permute(a, ref order) => self.permute(get(a), |lane| order[lane]),
            Op::Unzip { a, b, groups, odd } => {
                self.run(Instruction::Unzip { groups, odd }, &[get(a), get(b)])
            }
            Op::Take(number) => self.outgoing[number].take().expect("an accumulator is taken once"),
            Op::Set(number, a) => *self.outgoing[number].insert(get(a)),
            Op::Copy { .. } | Op::WarpProduct(_) => unreachable!("only a GPU has this"),
            Op::Matrix(ref op) => self.matrix(op, dtype),
            Op::Prefetch(ref address) => {
                let location = self.location(address, address.packing.map_or(dtype, |it| it.dtype));
                self.run(Instruction::Prefetch(location), &[])
            }
            Op::Flag(mask) => self.run(Instruction::Flag, &[get(mask)]),
            Op::Fail(mask) => self.run(Instruction::Fail, &[get(mask)]),
        })
    }

    /// `dtype` is the type of the buffer that the operation accesses.
    fn matrix(&mut self, op: &MatrixOp, dtype: DType) -> VirtualReg {
        let mut rows = |MatrixRows { first, stride }: &MatrixRows| {
            (self.location(first, dtype), (self.homes)(None, stride.base), stride.offset)
        };
        let instruction = match *op {
            MatrixOp::Load(register, ref from) => {
                let (first, home, bytes) = rows(from);
                Matrix::Load(register, first, home, bytes)
            }
            MatrixOp::Store(register, ref to) => {
                let (first, home, bytes) = rows(to);
                Matrix::Store(register, first, home, bytes)
            }
            MatrixOp::Configure(ref shapes) => Matrix::Configure(self.location(shapes, dtype)),
            MatrixOp::Zero(register) => Matrix::Zero(register),
            MatrixOp::MulAdd { sum, left, right, elements } => {
                Matrix::MulAdd([sum, left, right], elements)
            }
        };
        self.run(Instruction::Matrix(instruction), &[])
    }

    pub fn permute(&mut self, source: VirtualReg, order: impl Fn(usize) -> u8) -> VirtualReg {
        let numbers: SmallVec<[u32; 16]> =
            (0..self.lanes).map(|lane| self.machine.lane_number(order(lane))).collect();
        let order = self.constant(|lane| numbers[lane]);
        self.run(Instruction::Permute, &[order, source])
    }

    /// With lane access, a scalar factor is loaded in one vector with the adjacent scalars, and the
    /// multiplication picks its lane.
    fn mul_add_on_values(&mut self, a: Value, b: Value, sum: VirtualReg) -> VirtualReg {
        let in_a_lane = |(other, scalar): (Value, Value)| {
            Some((other, self.adjacent_loads.find(self.block, scalar)?))
        };
        let Some((other, (address, lane))) = [(a, b), (b, a)].into_iter().find_map(in_a_lane)
        else {
            return self.mul_add(self.results[a.0], self.results[b.0], sum);
        };
        let location = self.location(&address, DType::F32);
        let memory =
            if lane.is_some() { Loadable::Vector(location) } else { Loadable::First(location) };
        let known = self.factors.iter().rfind(|&&(loaded, _)| loaded == memory);
        let known = known.map(|&(_, factors)| factors);
        let factors = known.unwrap_or_else(|| {
            self.factors.push((memory, self.definitions.len()));
            self.push(Definition::Fetch(memory))
        });
        self.run(Instruction::MulAddLane(lane.unwrap_or(0)), &[sum, self.results[other.0], factors])
    }

    fn index(&mut self, position: &Position, dtype: DType) -> Result<VirtualReg, Error> {
        let home = (self.homes)(None, position.base);
        let first = self.run(Instruction::Splat(home, position.offset, dtype), &[]);
        self.add_spread(Some(first), &position.spread)
    }

    fn add_spread(
        &mut self,
        value: Option<VirtualReg>,
        spread: &Spread,
    ) -> Result<VirtualReg, Error> {
        if (0..self.lanes).any(|lane| i32::try_from(spread.at(lane)).is_err()) {
            return Err(Error::TooLarge("the distance between a vector's lanes"));
        }
        Ok(match value {
            Some(value) if *spread == Spread::NONE => value,
            _ => {
                let offsets = self.constant(|lane| spread.at(lane) as u32);
                value.map_or(offsets, |value| self.alu(Alu::IntAdd, value, offsets))
            }
        })
    }

    /// The location of an access's first element. An indirect offset may be added to the pointer
    /// here, and the location then holds only until the next such access.
    pub fn location(&mut self, address: &Address, dtype: DType) -> Location {
        let key @ (buffer, base) = (address.buffer, address.position.base);
        let known = self.pointers.iter().find(|&&(cursor, _)| cursor == key).map(|&(_, home)| home);
        let home = known.unwrap_or_else(|| {
            let home = (self.homes)(Some(buffer), base).expect("a cursor was planned");
            self.pointers.push((key, home));
            home
        });
        let bytes = dtype.bytes() as i64;
        let Some(offset) = address.indirect.filter(|_| self.is_direct(address)) else {
            return Location::At(home, address.position.offset * bytes);
        };
        let known = self.looked_up.iter().find(|&&(key, _)| key == (buffer, base, offset));
        let pointer = known.map(|&(_, pointer)| pointer).unwrap_or_else(|| {
            let start = self.run(Instruction::Splat(Some(home), 0, DType::I64), &[]);
            let elements = match self.block.insts[offset.0].dtype {
                DType::I64 => self.results[offset.0],
                narrow => self.cast(self.results[offset.0], narrow, DType::I64, true),
            };
            let bytes = self.scalar(Scalar::I64(bytes));
            let distance = self.binary(BinaryOp::Mul, DType::I64, elements, bytes);
            let pointer = self.binary(BinaryOp::Add, DType::I64, start, distance);
            self.looked_up.push(((buffer, base, offset), pointer));
            pointer
        });
        if self.in_frame.replace(pointer) != Some(pointer) {
            self.run(Instruction::Store(Location::Frame(M::POINTER), 2), &[pointer]);
        }
        Location::At(Home::Frame(M::POINTER), address.position.offset * bytes)
    }

    /// Whether an access needs no offsets beyond its location. An indirect offset goes into the
    /// pointer if it is too wide for a gather, or if all lanes share it and that saves a gather of a
    /// row, or a scatter.
    fn is_direct(&self, address: &Address) -> bool {
        address.indirect.is_none_or(|offset| {
            let pays = address.position.spread == Spread::Stride(1)
                || self.stored.contains(&address.buffer);
            self.block.insts[offset.0].dtype == DType::I64 || (self.is_scalar[offset.0] && pays)
        })
    }

    /// A load that waits until its value is used, unless its pointer may have changed by then.
    fn fetch(&mut self, address: &Address, memory: Loadable) -> VirtualReg {
        match address.indirect {
            None => self.push(Definition::Fetch(memory)),
            Some(_) => self.run(Instruction::Load(memory), &[]),
        }
    }

    /// A bit for each lane that a mask enables, if the mask is known at compile time.
    pub fn fixed_lanes(&self, mask: Option<Value>) -> Option<u32> {
        match mask.map(|mask| &self.block.insts[mask.0].op) {
            None => Some(!0 >> (32 - self.lanes)),
            Some(Op::Lanes(bits)) => Some(*bits),
            Some(_) => None,
        }
    }

    /// Whether a value is known to be the same in all lanes.
    fn is_uniform(&self, value: Value) -> bool {
        match self.block.insts[value.0].op {
            Op::Const(_) => true,
            Op::Index(ref position) => position.spread == Spread::NONE,
            Op::Binary(_, a, b) => self.is_uniform(a) && self.is_uniform(b),
            _ => false,
        }
    }

    /// Whether a select is redundant: `fill` is zero, and `loaded` is a masked load that has
    /// already put zero where `mask` is false.
    fn is_cleared_outside(&self, mask: Value, loaded: Value, fill: Value) -> bool {
        let insts = &self.block.insts;
        let clears = matches!(
            self.definitions[self.results[loaded.0]],
            Definition::Run(
                Instruction::LoadLanes(..)
                    | Instruction::LoadMasked(_)
                    | Instruction::Gather(_)
                    | Instruction::Permute,
                _
            )
        );
        clears
            && matches!(insts[loaded.0].op, Op::Load(_, under) if under == Some(mask))
            && matches!(insts[fill.0].op, Op::Const(zero) if zero.bits() == 0)
    }

    /// The operands of a gather or a scatter.
    pub fn offsets_and_mask(
        &mut self,
        address: &Address,
        mask: Option<Value>,
    ) -> Result<[VirtualReg; 2], Error> {
        let indirect = address
            .indirect
            .filter(|_| !self.is_direct(address))
            .map(|offset| self.results[offset.0]);
        let offsets = self.add_spread(indirect, &address.position.spread)?;
        Ok([offsets, mask.map(|mask| self.results[mask.0]).unwrap_or_else(|| self.bits(!0))])
    }

    fn load(
        &mut self,
        address: &Address,
        mask: Option<Value>,
        dtype: DType,
    ) -> Result<VirtualReg, Error> {
        let location = self.location(address, dtype);
        let direct = dtype.bytes() == 4 && self.is_direct(address);
        Ok(match (&address.position.spread, mask, self.fixed_lanes(mask)) {
            (Spread::Stride(0), _, Some(1..)) if direct => {
                self.fetch(address, Loadable::Splat(location))
            }
            (Spread::Stride(0), Some(mask), _) if direct && self.is_uniform(mask) => {
                let first = self.constant(|lane| if lane == 0 { !0 } else { 0 });
                let under = self.alu(Alu::And, self.results[mask.0], first);
                let loaded = self.run(Instruction::LoadMasked(location), &[under]);
                self.permute(loaded, |_| 0)
            }
            (Spread::Stride(1), None, _) if direct => {
                self.fetch(address, Loadable::Vector(location))
            }
            (Spread::Stride(1), _, Some(bits))
                if direct && (self.machine.has_mask_registers() || M::HAS_LANE_ACCESS) =>
            {
                self.run(Instruction::LoadLanes(location, bits), &[])
            }
            (Spread::Stride(1), Some(mask), _) if direct => {
                self.run(Instruction::LoadMasked(location), &[self.results[mask.0]])
            }
            _ => {
                let sources = self.offsets_and_mask(address, mask)?;
                match dtype.bytes() {
                    4 => self.run(Instruction::Gather(location), &sources),
                    _ => self.run(Instruction::LoadScalar(location, dtype), &sources),
                }
            }
        })
    }

    fn store(
        &mut self,
        address: &Address,
        value: VirtualReg,
        mask: Option<Value>,
        dtype: DType,
    ) -> Result<VirtualReg, Error> {
        let (location, spread) = (self.location(address, dtype), &address.position.spread);
        let direct = dtype.bytes() == 4 && self.is_direct(address);
        Ok(match (spread, mask, self.fixed_lanes(mask)) {
            (Spread::Stride(1), None, _) if direct && self.streamed == Some(address.buffer) => {
                self.run(Instruction::Stream(location), &[value])
            }
            (Spread::Stride(0), None, _) if direct => {
                self.run(Instruction::Store(location, 1), &[value])
            }
            (Spread::Stride(1), _, Some(bits)) if direct && (bits + 1).is_power_of_two() => {
                self.run(Instruction::Store(location, bits.count_ones() as usize), &[value])
            }
            (Spread::Stride(1), Some(mask), _) if direct => {
                self.run(Instruction::StoreMasked(location), &[value, self.results[mask.0]])
            }
            (_, _, Some(bits)) if direct => {
                let lanes = (0..self.lanes).filter(|lane| bits >> lane & 1 == 1);
                let lanes = lanes.map(|lane| (lane, spread.at(lane) * 4)).collect();
                self.run(Instruction::StoreLanes(location, lanes), &[value])
            }
            _ => {
                let [offsets, mask] = self.offsets_and_mask(address, mask)?;
                let lanes = if dtype.bytes() == 4 { self.lanes } else { 1 };
                self.run(Instruction::Scatter(location, dtype, lanes), &[value, offsets, mask])
            }
        })
    }

    fn binary_on_values(&mut self, op: BinaryOp, a: Value, b: Value) -> VirtualReg {
        let insts = &self.block.insts;
        let is_number =
            |value: Value| matches!(insts[value.0].op, Op::Const(Scalar::F32(x)) if !x.is_nan());
        let (first, second) = if is_number(b) { (b, a) } else { (a, b) };
        let [x, y] = [first, second].map(|value| self.results[value.0]);
        match op {
            // The instruction passes on a NaN in its second operand, so with the constant first it
            // needs no extra handling of NaN.
            BinaryOp::Max if is_number(first) => self.alu(Alu::Max, x, y),
            BinaryOp::Min if is_number(first) => self.alu(Alu::Min, x, y),
            _ => self.binary(op, insts[a.0].dtype, self.results[a.0], self.results[b.0]),
        }
    }
}
