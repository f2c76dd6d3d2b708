//! Instruction selection for `f64`, whose vectors have as many lanes as others and so take two
//! registers. Loops are then the same for every type.
//!
//! ```text
//! f32  [0 1 2 3]      bool  [0 1 2 3]      f64  [0 . 1 .] [2 . 3 .]
//! ```
//!
//! A value that is equal in all lanes takes one register, which serves as both halves.

use tunesmith_ir::loops::{Address, Inst, Op, Spread, Value};
use tunesmith_ir::{BinaryOp, DType};

use super::{Selector, Step, Virtual};
use crate::Error;
use crate::machine::{Double, Instruction, Machine, Memory, Place};

impl<M: Machine> Selector<'_, M> {
    pub fn halves(&self, value: Virtual) -> [Virtual; 2] {
        if let Step::Pair(halves) = self.steps[value] { halves } else { [value; 2] }
    }

    fn pair(&mut self, mut half: impl FnMut(&mut Self, usize) -> Virtual) -> Virtual {
        let halves = [half(self, 0), half(self, 1)];
        self.push(Step::Pair(halves))
    }

    /// Builds the lower and the upper half of a result, or one register if no operand is a pair.
    pub fn for_each_half<const N: usize>(
        &mut self,
        operands: [Virtual; N],
        build: impl Fn(&mut Self, [Virtual; N]) -> Virtual,
    ) -> Virtual {
        match operands.map(|operand| self.halves(operand)) {
            all if all.iter().all(|own| own[0] == own[1]) => build(self, all.map(|own| own[0])),
            all => self.pair(|own, half| build(own, all.map(|halves| halves[half]))),
        }
    }

    fn double(&mut self, instruction: Double, sources: &[Virtual]) -> Virtual {
        self.run(Instruction::Double(instruction), sources)
    }

    /// A vector of 32-bit lanes that starts with one half of another.
    fn lowered(&mut self, value: Virtual, half: usize) -> Virtual {
        if half == 0 { value } else { self.run(Instruction::Swap(self.lanes / 2), &[value]) }
    }

    pub fn widen(&mut self, value: Virtual, from: DType, is_scalar: bool) -> Virtual {
        let widen = |own: &mut Self, half| {
            let lanes = own.lowered(value, half);
            own.double(Double::Widen(from), &[lanes])
        };
        if is_scalar { widen(self, 0) } else { self.pair(widen) }
    }

    pub fn narrow(&mut self, value: Virtual, to: DType) -> Virtual {
        let narrowed =
            self.for_each_half([value], |own, half| own.double(Double::Narrow(to), &half));
        self.run(Instruction::Join, &self.halves(narrowed))
    }

    fn widened_mask(&mut self, mask: Value) -> Virtual {
        let (narrow, count) = (self.results[mask.0], self.lanes / 2);
        match self.is_scalar[mask.0] {
            true => narrow,
            false => self.pair(|own, half| own.permute(narrow, |at| (half * count + at / 2) as u8)),
        }
    }

    /// The mask in 32-bit lanes, from one that a comparison of floats gave.
    pub fn narrow_mask(&mut self, mask: Virtual) -> Virtual {
        let (Step::Pair(halves), lanes) = (&self.steps[mask], self.lanes) else { return mask };
        let packed = halves.map(|half| self.permute(half, |lane| (2 * lane % lanes) as u8));
        self.run(Instruction::Join, &packed)
    }

    /// A table's entries at the positions that one register of `f64` holds.
    pub fn look_up(&mut self, table: &[f64], positions: Virtual) -> Virtual {
        let words = table.iter().flat_map(|entry| [0, 32].map(|at| (entry.to_bits() >> at) as u32));
        let mut words: Vec<_> = words.collect();
        words.resize(words.len().next_multiple_of(self.lanes), 0);
        let (place, all) = (self.machine.constant(&words), self.bits(!0));
        let offsets = self.double(Double::Narrow(DType::I32), &[positions]);
        self.double(Double::Gather(place), &[offsets, all])
    }

    /// An instruction of type `f64`, unless it is selected as for any other type.
    pub fn double_inst(&mut self, inst: &Inst) -> Result<Option<Virtual>, Error> {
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
            Op::Take(number) => self.pair(|own, half| {
                own.outgoing[2 * number + half].take().expect("an accumulator is taken once")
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

    fn across_doubles(&mut self, op: BinaryOp, value: Virtual) -> Virtual {
        let [lower, upper] = self.halves(value);
        let both = self.binary(op, DType::F64, lower, upper);
        (1..self.lanes.ilog2()).rev().fold(both, |folded, level| {
            let swapped = self.run(Instruction::Swap(1 << level), &[folded]);
            self.binary(op, DType::F64, folded, swapped)
        })
    }

    /// Where a half of consecutive elements starts.
    fn place_of_half(&self, place: Place, half: usize) -> Place {
        place.beyond((half * self.lanes * 4) as i64)
    }

    /// The 32-bit lanes of a half that hold the elements whose bits are set.
    fn words_of_half(&self, bits: u32, half: usize) -> u32 {
        let words =
            (0..self.lanes).filter(|word| bits >> ((half * self.lanes + word) / 2) & 1 == 1);
        words.map(|word| 1 << word).sum()
    }

    fn load_doubles(&mut self, address: &Address, mask: Option<Value>) -> Result<Virtual, Error> {
        let place = self.place(address, DType::F64);
        let spread = address.indirect.is_none().then_some(&address.position.spread);
        let loads_lanes = self.machine.has_mask_registers() || M::HAS_LANE_ACCESS;
        Ok(match (spread, mask, self.fixed_lanes(mask)) {
            (Some(Spread::Stride(0)), _, Some(1..)) => {
                self.push(Step::Fetch(Memory::SplatDouble(place)))
            }
            (Some(Spread::Stride(1)), None, _) => self.pair(|own, half| {
                own.push(Step::Fetch(Memory::Vector(own.place_of_half(place, half))))
            }),
            (Some(Spread::Stride(1)), _, Some(bits)) if loads_lanes => self.pair(|own, half| {
                let (place, words) =
                    (own.place_of_half(place, half), own.words_of_half(bits, half));
                own.run(Instruction::LoadLanes(place, words), &[])
            }),
            (Some(Spread::Stride(1)), Some(mask), _) => {
                let mask = self.widened_mask(mask);
                self.pair(|own, half| {
                    let load = Instruction::LoadMasked(own.place_of_half(place, half));
                    own.run(load, &[own.halves(mask)[half]])
                })
            }
            _ if self.is_scalar[self.results.len()] => {
                let sources = self.by_lane(address, mask)?;
                self.run(Instruction::LoadScalar(place, DType::F64), &sources)
            }
            _ => {
                let sources = self.by_lane(address, mask)?;
                self.pair(|own, half| {
                    let sources = sources.map(|source| own.lowered(source, half));
                    own.double(Double::Gather(place), &sources)
                })
            }
        })
    }

    fn store_doubles(
        &mut self,
        address: &Address,
        value: Virtual,
        mask: Option<Value>,
    ) -> Result<Virtual, Error> {
        let (place, values) = (self.place(address, DType::F64), self.halves(value));
        let spread = address.indirect.is_none().then_some(&address.position.spread);
        Ok(match (spread, mask, self.fixed_lanes(mask)) {
            (Some(Spread::Stride(0)), None, _) => {
                self.run(Instruction::Store(place, 2), &values[..1])
            }
            (Some(Spread::Stride(1)), _, Some(bits)) if (bits + 1).is_power_of_two() => {
                self.pair(|own, half| match own.words_of_half(bits, half).count_ones() as usize {
                    0 => values[half],
                    words => {
                        let store = Instruction::Store(own.place_of_half(place, half), words);
                        own.run(store, &[values[half]])
                    }
                })
            }
            (Some(Spread::Stride(1)), Some(mask), _) => {
                let mask = self.widened_mask(mask);
                self.pair(|own, half| {
                    let store = Instruction::StoreMasked(own.place_of_half(place, half));
                    own.run(store, &[values[half], own.halves(mask)[half]])
                })
            }
            (Some(spread), _, Some(bits)) => self.pair(|own, half| {
                let (words, first) = (own.words_of_half(bits, half), half * own.lanes / 2);
                let bytes = |word| 8 * spread.at(first + word / 2) + 4 * (word % 2) as i64;
                let words = (0..own.lanes).filter(|word| words >> word & 1 == 1);
                let words = words.map(|word| (word, bytes(word))).collect();
                own.run(Instruction::StoreLanes(place, words), &[values[half]])
            }),
            _ => {
                let sources = self.by_lane(address, mask)?;
                self.pair(|own, half| {
                    let [offsets, mask] = sources.map(|source| own.lowered(source, half));
                    let scatter = Instruction::Scatter(place, DType::F64, own.lanes / 2);
                    own.run(scatter, &[values[half], offsets, mask])
                })
            }
        })
    }
}
