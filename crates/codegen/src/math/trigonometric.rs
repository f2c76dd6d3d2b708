//! `sin` and `cos`, computed in `f64`, for arguments of any size.
//!
//! The range reduction is Payne and Hanek's: the argument is multiplied by only those digits of `1
//! / 2π` that affect the fraction of a turn. Each partial product is exact, and its whole turns are
//! dropped before it is added.

use std::f64::consts::TAU;

use super::{Real, alternating, inverse_factorial};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrigFunction {
    Sine,
    Cosine,
}

/// The rounding error of the `f64` constant: `2π - TAU`.
const TAU_REST: f64 = 2.449_293_598_294_706_4e-16;

/// The binary digits of `1 / 2π` after the point.
#[rustfmt::skip]
const TURNS_PER_RADIAN: [u64; 19] = [
    0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158,
    0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121,
    0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e, 0xc7fe25fff7816603,
    0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b, 0x5d49eeb1faf97c5e,
    0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea,
];

/// How many consecutive exponents of `f64` share a row of the digit table, and how many rows it
/// has.
const WINDOW: usize = 16;
const ROWS: usize = 61;

/// The value of `count` binary digits, from digit `first` on, of the fraction of `2^scale / 2π`.
fn digits(scale: usize, first: usize, count: usize) -> f64 {
    let digit = |at: usize| TURNS_PER_RADIAN[at / 64] >> (63 - at % 64) & 1;
    let whole = (scale + first..).take(count).fold(0, |whole, at| whole << 1 | digit(at));
    whole as f64 / 2f64.powi((first + count) as i32)
}

impl Real<'_> {
    fn fraction(self) -> Self {
        self - self.round()
    }

    /// The sine within `±π/2`, by its series up to the power `2 · last + 1`.
    fn small_sine(self, last: u32) -> Self {
        let square = self * self;
        let term = |n| alternating(n, inverse_factorial(2 * n + 1));
        (self * square).mul_add(square.polynomial((1..=last).map(term)), self)
    }

    /// The sine or cosine of an `f64` that holds an `f32`, to the accuracy of an `f32`.
    pub fn trig_of_single(self, function: TrigFunction) -> Self {
        // The argument has 24 bits, so its product with this many digits leaves a bit for a sum.
        const CHUNK: usize = 28;
        let x = self.abs();
        let add = |turns: Self, at| x.mul_add(digits(0, at * CHUNK, CHUNK), turns).fraction();
        let turns = (1..5).fold((x * digits(0, 0, CHUNK)).fraction(), add);
        let turns = x.mul_add(digits(0, 5 * CHUNK, 53), turns);
        let size = turns.abs();
        match function {
            TrigFunction::Sine => {
                let folded = size.at_most(self.like(0.5) - size);
                (folded * TAU).small_sine(6) ^ (turns ^ self).sign()
            }
            TrigFunction::Cosine => ((self.like(0.25) - size) * TAU).small_sine(6),
        }
    }

    /// The sine or cosine of any `f64`. `look_up` gathers from a table at the positions in a value.
    pub fn trig_of_double(
        self,
        function: TrigFunction,
        look_up: impl Fn(&[f64], Self) -> Self,
    ) -> Self {
        // A large argument is a whole multiple of 2^scale, so the first `scale` digits contribute
        // only whole turns, and are skipped.
        let (x, window) = (self.abs(), WINDOW as f64);
        let row = x.exponent().mul_add(1.0 / window, (0.5 - 52.0) / window - 0.5);
        let row = row.round().at_least(0.0);
        let multiple = x * (row * -window).power_of_two();
        let words = [0, 1, 2, 3].map(|word| {
            let column: Vec<_> = (0..ROWS).map(|row| digits(row * WINDOW, 53 * word, 53)).collect();
            look_up(&column, row)
        });
        let [first, second, third] = [0, 1, 2].map(|word| multiple.two_product(words[word]));
        let (turns, first_error) = first.0.fraction().two_sum(first.1.fraction());
        let (turns, second_error) = turns.two_sum(second.0.fraction());

        // Remove half turns before adding the small terms, so that nothing cancels after rounding.
        let phase = if function == TrigFunction::Sine { 0.0 } else { 0.5 };
        let halves = turns.mul_add(2.0, phase).round();
        let start = ((halves - phase).mul_add(-0.5, turns), multiple.mul_add(words[3], third.1));
        let add = |(high, low): (Self, Self), term| {
            let (high, error) = high.two_sum(term);
            (high, low + error)
        };
        let (high, low) =
            [first_error, second_error, second.1, third.0].into_iter().fold(start, add);
        let angle = high.mul_add(TAU, high.mul_add(TAU_REST, low * TAU));
        let result =
            angle.small_sine(10).clamp(-1.0, 1.0) ^ (halves + self.shifter(0)).shift_left(63);
        match function {
            // A tiny argument is its own sine. Measured in turns, it would be subnormal.
            TrigFunction::Sine => x.less(2f64.powi(-30)).choose(self, result ^ self.sign()),
            TrigFunction::Cosine => result,
        }
    }
}
