//! Instruction selection for `f64`. Its vectors have as many lanes as those of other types, so that
//! loops are the same for every type. Each therefore takes two registers.
//!
//! ```text
//! f32  [0 1 2 3]      bool  [0 1 2 3]      f64  [0 . 1 .] [2 . 3 .]
//! ```
//!
//! A value that is equal in all lanes takes one register, which serves as both halves.

use tunesmith_ir::loops::{Address, Inst, Op, Spread, Value};
use tunesmith_ir::{BinaryOp, DType};

use super::{Definition, Selector, VirtualReg};
use crate::Error;
use crate::machine::{Double, Instruction, Loadable, Location, Machine};

impl<M: Machine> Selector<'_, M> {
    pub fn halves(&self, value: VirtualReg) -> [VirtualReg; 2] {
        if let Definition::Pair(halves) = self.definitions[value] { halves } else { [value; 2] }
    }

    fn pair(&mut self, mut half: impl FnMut(&mut Self, usize) -> VirtualReg) -> VirtualReg {
        let halves = [half(self, 0), half(self, 1)];
        self.push(Definition::Pair(halves))
    }

    /// Builds the lower and the upper half of a result, or one register if no operand is a pair.
    pub fn for_each_half<const N: usize>(
        &mut self,
        operands: [VirtualReg; N],
        build: impl Fn(&mut Self, [VirtualReg; N]) -> VirtualReg,
    ) -> VirtualReg {
        match operands.map(|operand| self.halves(operand)) {
            all if all.iter().all(|[lower, upper]| lower == upper) => {
                build(self, all.map(|[lower, _]| lower))
            }
            all => self.pair(|selector, half| build(selector, all.map(|halves| halves[half]))),
        }
    }

    fn double(&mut self, instruction: Double, sources: &[VirtualReg]) -> VirtualReg {
        self.run(Instruction::Double(instruction), sources)
    }

    /// Moves one half of a vector of 32-bit lanes into the lower half.
    fn half_to_front(&mut self, value: VirtualReg, half: usize) -> VirtualReg {
        if half == 0 { value } else { self.run(Instruction::Swap(self.lanes / 2), &[value]) }
    }

    pub fn widen(&mut self, value: VirtualReg, from: DType, is_scalar: bool) -> VirtualReg {
        let widen = |selector: &mut Self, half| {
            let lanes = selector.half_to_front(value, half);
            selector.double(Double::Widen(from), &[lanes])
        };
        if is_scalar { widen(self, 0) } else { self.pair(widen) }
    }

    pub fn narrow(&mut self, value: VirtualReg, to: DType) -> VirtualReg {
        let narrowed = self
            .for_each_half([value], |selector, half| selector.double(Double::Narrow(to), &half));
        self.run(Instruction::Join, &self.halves(narrowed))
    }

    /// Doubles each lane of a mask, so that it selects 64-bit lanes.
    fn widened_mask(&mut self, mask: Value) -> VirtualReg {
        let (narrow, count) = (self.results[mask.0], self.lanes / 2);
        match self.is_scalar[mask.0] {
            true => narrow,
            false => self.pair(|selector, half| {
                selector.permute(narrow, |at| (half * count + at / 2) as u8)
            }),
        }
    }

    /// Packs the mask from a comparison of `f64` into 32-bit lanes. Other masks are left as they
    /// are.
    pub fn narrow_mask(&mut self, mask: VirtualReg) -> VirtualReg {
        let (Definition::Pair(halves), lanes) = (&self.definitions[mask], self.lanes) else {
            return mask;
        };
        let packed = halves.map(|half| self.permute(half, |lane| (2 * lane % lanes) as u8));
        self.run(Instruction::Join, &packed)
    }

    /// Gathers from a constant table, at the positions that one register of `f64` holds.
    pub fn look_up(&mut self, table: &[f64], positions: VirtualReg) -> VirtualReg {
        let words = table.iter().flat_map(|entry| [0, 32].map(|at| (entry.to_bits() >> at) as u32));
        let mut words: Vec<_> = words.collect();
        words.resize(words.len().next_multiple_of(self.lanes), 0);
        let (location, all) = (self.machine.constant(&words), self.bits(!0));
        let offsets = self.double(Double::Narrow(DType::I32), &[positions]);
        self.double(Double::Gather(location), &[offsets, all])
    }

    /// Selects an instruction of type `f64`. Returns `None` if the general code handles it.
    pub fn double_inst(&mut self, inst: &Inst) -> Result<Option<VirtualReg>, Error> {
        let get = |value: Value| self.results[value.0];
        Ok(Some(match inst.op {
            Op::Load(ref address, mask) => self.load_doubles(address, mask)?,
            Op::Store(ref address, value, mask) => self.store_doubles(address, get(value), mask)?,
            Op::MulAdd(a, b, c) => {
                self.math(DType::F64, [a, b, c].map(get), |[a, b, c]| a.mul_add(b, c))
            }
            Op::Select(mask, yes, no) => {
                let (yes, no, mask) = (get(yes), get(no), self.widened_mask(mask));
                self.math(DType::F64, [mask, yes, no], |[mask, yes, no]| mask.choose(yes, no))
            }
            Op::Across(op, a) => self.across_doubles(op.combiner(), get(a)),
            Op::Take(number) => self.pair(|selector, half| {
                selector.outgoing[2 * number + half].take().expect("an accumulator is taken once")
            }),
            Op::Set(number, a) => {
                let value = get(a);
                let halves = self.halves(value).map(Some);
                self.outgoing[2 * number..][..2].copy_from_slice(&halves);
                value
            }
            _ => return Ok(None),
        }))
    }

    fn across_doubles(&mut self, op: BinaryOp, value: VirtualReg) -> VirtualReg {
        let [lower, upper] = self.halves(value);
        let both = self.binary(op, DType::F64, lower, upper);
        (1..self.lanes.ilog2()).rev().fold(both, |folded, level| {
            let swapped = self.run(Instruction::Swap(1 << level), &[folded]);
            self.binary(op, DType::F64, folded, swapped)
        })
    }

    /// Where the lower or upper half of a vector of consecutive elements starts.
    fn location_of_half(&self, location: Location, half: usize) -> Location {
        location.offset_by((half * self.lanes * 4) as i64)
    }

    /// Turns a bit for each `f64` element into a bit for each 32-bit lane of one half.
    fn words_of_half(&self, bits: u32, half: usize) -> u32 {
        let words =
            (0..self.lanes).filter(|word| bits >> ((half * self.lanes + word) / 2) & 1 == 1);
        words.map(|word| 1 << word).sum()
    }

    fn load_doubles(
        &mut self,
        address: &Address,
        mask: Option<Value>,
    ) -> Result<VirtualReg, Error> {
        let location = self.location(address, DType::F64);
        let spread = self.is_direct(address).then_some(&address.position.spread);
        let loads_lanes = self.machine.has_mask_registers() || M::HAS_LANE_ACCESS;
        Ok(match (spread, mask, self.fixed_lanes(mask)) {
            (Some(Spread::Stride(0)), _, Some(1..)) => {
                self.fetch(address, Loadable::SplatDouble(location))
            }
            (Some(Spread::Stride(1)), None, _) => self.pair(|selector, half| {
                selector.fetch(address, Loadable::Vector(selector.location_of_half(location, half)))
            }),
            (Some(Spread::Stride(1)), _, Some(bits)) if loads_lanes => {
                self.pair(|selector, half| {
                    let (location, words) = (
                        selector.location_of_half(location, half),
                        selector.words_of_half(bits, half),
                    );
                    selector.run(Instruction::LoadLanes(location, words), &[])
                })
            }
            (Some(Spread::Stride(1)), Some(mask), _) => {
                let mask = self.widened_mask(mask);
                self.pair(|selector, half| {
                    let load = Instruction::LoadMasked(selector.location_of_half(location, half));
                    selector.run(load, &[selector.halves(mask)[half]])
                })
            }
            _ if self.is_scalar[self.results.len()] => {
                let sources = self.offsets_and_mask(address, mask)?;
                self.run(Instruction::LoadScalar(location, DType::F64), &sources)
            }
            _ => {
                let sources = self.offsets_and_mask(address, mask)?;
                self.pair(|selector, half| {
                    let sources = sources.map(|source| selector.half_to_front(source, half));
                    selector.double(Double::Gather(location), &sources)
                })
            }
        })
    }

    fn store_doubles(
        &mut self,
        address: &Address,
        value: VirtualReg,
        mask: Option<Value>,
    ) -> Result<VirtualReg, Error> {
        let (location, values) = (self.location(address, DType::F64), self.halves(value));
        let spread = self.is_direct(address).then_some(&address.position.spread);
        Ok(match (spread, mask, self.fixed_lanes(mask)) {
            (Some(Spread::Stride(0)), None, _) => {
                self.run(Instruction::Store(location, 2), &values[..1])
            }
            (Some(Spread::Stride(1)), _, Some(bits)) if (bits + 1).is_power_of_two() => {
                self.pair(|selector, half| {
                    match selector.words_of_half(bits, half).count_ones() as usize {
                        0 => values[half],
                        words => {
                            let store = Instruction::Store(
                                selector.location_of_half(location, half),
                                words,
                            );
                            selector.run(store, &[values[half]])
                        }
                    }
                })
            }
            (Some(Spread::Stride(1)), Some(mask), _) => {
                let mask = self.widened_mask(mask);
                self.pair(|selector, half| {
                    let store = Instruction::StoreMasked(selector.location_of_half(location, half));
                    selector.run(store, &[values[half], selector.halves(mask)[half]])
                })
            }
            (Some(spread), _, Some(bits)) => self.pair(|selector, half| {
                let (words, first) =
                    (selector.words_of_half(bits, half), half * selector.lanes / 2);
                let bytes = |word| 8 * spread.at(first + word / 2) + 4 * (word % 2) as i64;
                let words = (0..selector.lanes).filter(|word| words >> word & 1 == 1);
                let words = words.map(|word| (word, bytes(word))).collect();
                selector.run(Instruction::StoreLanes(location, words), &[values[half]])
            }),
            _ => {
                let sources = self.offsets_and_mask(address, mask)?;
                self.pair(|selector, half| {
                    let [offsets, mask] =
                        sources.map(|source| selector.half_to_front(source, half));
                    let scatter = Instruction::Scatter(location, DType::F64, selector.lanes / 2);
                    selector.run(scatter, &[values[half], offsets, mask])
                })
            }
        })
    }
}
