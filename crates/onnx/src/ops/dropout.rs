//! Dropout, which is the identity unless the model keeps it in training mode to get varied outputs.

use std::sync::{Mutex, PoisonError};

use tunesmith_ir::DType::Bool;
use tunesmith_ir::Scalar;

use super::host::{self, as_real};
use super::terms::literal;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

pub fn dropout(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.input(0, "X")?;
    if call.opset < 12 {
        call.float("ratio")?;
    } else {
        let seed = call.int("seed")?;
        call.optional(1, |call, at| call.input(at, "ratio"))?;
        if call.optional(2, |call, at| call.known_int(at, "training_mode"))?.unwrap_or(0) != 0 {
            let ratio = call.optional(1, |call, at| call.known_number(at, "ratio"))?;
            let ratio = ratio.map_or(0.5, as_real);
            if ratio != 0.0 {
                return training_dropout(call, ratio, seed);
            }
        }
    }
    if !call.wants_extra_outputs() {
        return Ok(OpOutput::Input(0));
    }
    let kept = literal(if call.opset < 10 { x.dtype } else { Bool }, 1);
    let mask = call.stage_over("Mask", &x.shape, |_| kept)?;
    let x = call.operand(0, "X")?;
    Ok(OpOutput::Stages(vec![call.mapped("Y", x, |x| x)?.id, mask]))
}

fn training_dropout(call: &mut OpCall, ratio: f64, seed: Option<i64>) -> Result<OpOutput> {
    require!((0.0..1.0).contains(&ratio), "its ratio is {ratio}, but must be from 0 to below 1");
    let state = Mutex::new(MersenneTwister::new(
        seed.map_or_else(|| fastrand::u32(..), |seed| seed as u32),
    ));
    let shape = &call.input(0, "X")?.shape;
    (0..2).for_each(|output| call.expect_shape(output, shape.clone()));
    call.host_routine([1, 3], move |inputs| {
        let (x, mut twister) =
            (inputs.get(0)?, state.lock().unwrap_or_else(PoisonError::into_inner));
        let (value, mut kept) = (host::reals(x, "X")?, host::filled(x.shape(), false)?);
        kept.fill_with(|| twister.fraction() >= ratio);
        let element =
            |at: usize| Scalar::F64(if kept[at] { value(at) / (1.0 - ratio) } else { 0.0 });
        let mask = host::build(Bool, x.shape(), |at| Scalar::Bool(kept[at]))?;
        Ok(vec![host::build(x.dtype(), x.shape(), element)?, mask])
    })
}

/// The MT19937 generator, so that a seed gives the same mask as ONNX's reference implementation.
struct MersenneTwister {
    words: [u32; 624],
    next: usize,
}

impl MersenneTwister {
    fn new(seed: u32) -> Self {
        let mut words = [seed; 624];
        for at in 1..words.len() {
            let before = words[at - 1];
            words[at] =
                (before ^ (before >> 30)).wrapping_mul(1_812_433_253).wrapping_add(at as u32);
        }
        Self { words, next: 0 }
    }

    fn word(&mut self) -> u32 {
        let [current, following, far] =
            [0, 1, 397].map(|ahead| (self.next + ahead) % self.words.len());
        let joined = (self.words[current] & 0x8000_0000) | (self.words[following] & 0x7fff_ffff);
        let mut word = self.words[far] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        (self.words[current], self.next) = (word, following);
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        word ^ (word >> 18)
    }

    /// A uniform number in `[0, 1)` with 53 random bits.
    fn fraction(&mut self) -> f64 {
        let bits = (u64::from(self.word() >> 5) << 26) | u64::from(self.word() >> 6);
        bits as f64 / (1u64 << 53) as f64
    }
}
