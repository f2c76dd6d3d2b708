//! The fast Fourier transform, of any length.

use std::f64::consts::{PI, TAU};

use crate::error::{Result, require};

/// The longest transform.
const MAX_LENGTH: i64 = 1 << 26;
/// Cooley-Tukey takes time in proportion to each prime factor of the length. With a factor larger
/// than this, Bluestein's algorithm is faster.
const MAX_RADIX: usize = 128;

pub type Complex = [f64; 2];

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([re, im]: Complex) -> Complex {
    [re, -im]
}

/// A planned transform of one length. It does not scale its result.
pub struct Fft {
    cooley_tukey: CooleyTukey,
    bluestein: Option<Bluestein>,
}

/// Bluestein's algorithm, which turns a transform into a convolution of a power-of-two length.
struct Bluestein {
    /// The chirp, by which the signal is multiplied before and after the convolution.
    factors: Vec<Complex>,
    /// The spectrum of the filter, divided by its length.
    filter: Vec<Complex>,
}

impl Fft {
    pub fn new(length: i64, inverse: bool) -> Result<Self> {
        require!(
            (1..=MAX_LENGTH).contains(&length),
            "it cannot transform a length of {length}; the range is 1 to {MAX_LENGTH}"
        );
        let length = length as usize;
        let mut rest = length;
        while let Some(factor) = (2..=MAX_RADIX).find(|&radix| rest.is_multiple_of(radix)) {
            rest /= factor;
        }
        if rest == 1 {
            return Ok(Self { cooley_tukey: CooleyTukey::new(length, inverse), bluestein: None });
        }
        let (padded, sign) = ((2 * length).next_power_of_two(), if inverse { 1.0 } else { -1.0 });
        let factor = |k: usize| {
            let angle = sign * PI * (k * k % (2 * length)) as f64 / length as f64;
            [angle.cos(), angle.sin()]
        };
        let (factors, cooley_tukey) =
            (Vec::from_iter((0..length).map(factor)), CooleyTukey::new(padded, false));
        let filter = cooley_tukey.run(|k| {
            let tap = factors.get(k.min(padded - k)).map_or([0.0; 2], |&by| conjugate(by));
            tap.map(|part| part / padded as f64)
        });
        Ok(Self { cooley_tukey, bluestein: Some(Bluestein { factors, filter }) })
    }

    pub fn run(&self, signal: impl Fn(usize) -> Complex) -> Vec<Complex> {
        let Some(Bluestein { factors, filter }) = &self.bluestein else {
            return self.cooley_tukey.run(signal);
        };
        let spectrum =
            self.cooley_tukey.run(|k| factors.get(k).map_or([0.0; 2], |&by| times(signal(k), by)));
        // The inverse transform is the forward one between two conjugations.
        let convolved = self.cooley_tukey.run(|k| conjugate(times(spectrum[k], filter[k])));
        let mut result: Vec<_> = convolved
            .into_iter()
            .zip(factors)
            .map(|(value, &by)| times(conjugate(value), by))
            .collect();
        // Compute the first and middle bins as direct sums, so that a real signal's are exactly
        // real.
        let (length, add) = (result.len(), |[a, b]: Complex, [c, d]: Complex| [a + c, b + d]);
        result[0] = (0..length).map(&signal).fold([0.0; 2], add);
        if length.is_multiple_of(2) {
            let signed = |k: usize| signal(k).map(|part| if k % 2 == 1 { -part } else { part });
            result[length / 2] = (0..length).map(signed).fold([0.0; 2], add);
        }
        result
    }
}

/// The mixed-radix Cooley-Tukey algorithm, which splits a length into its prime factors.
struct CooleyTukey {
    roots: Vec<Complex>,
}

impl CooleyTukey {
    fn new(length: usize, inverse: bool) -> Self {
        let step = if inverse { TAU } else { -TAU } / length as f64;
        // Roots at quarter turns are made exact, so that a real signal's middle bin is real. Models
        // test the sign of its imaginary part.
        let root = |k: usize| {
            let root = [(step * k as f64).cos(), (step * k as f64).sin()];
            if (4 * k).is_multiple_of(length) { root.map(f64::round) } else { root }
        };
        Self { roots: (0..length).map(root).collect() }
    }

    fn run(&self, signal: impl Fn(usize) -> Complex) -> Vec<Complex> {
        let signal: Vec<_> = (0..self.roots.len()).map(signal).collect();
        let (mut result, mut spare) = (signal.clone(), signal.clone());
        self.split(&signal, &mut result, &mut spare);
        result
    }

    /// Transforms `result.len()` evenly spaced elements of `signal`. `spare` is scratch space.
    fn split(&self, signal: &[Complex], result: &mut [Complex], spare: &mut [Complex]) {
        let (count, all) = (result.len(), self.roots.len());
        if count == 1 {
            return result[0] = signal[0];
        }
        let parts = (2..=count.isqrt()).find(|&n| count.is_multiple_of(n)).unwrap_or(count);
        let (each, stride) = (count / parts, all / count);
        for (part, (part_result, free)) in
            spare.chunks_mut(each).zip(result.chunks_mut(each)).enumerate()
        {
            self.split(&signal[part * stride..], part_result, free);
        }
        for (k, total) in result.iter_mut().enumerate() {
            let (mut angle, terms) = (0, spare[k % each..].iter().step_by(each));
            *total = terms.fold([0.0; 2], |[re, im], &[a, b]| {
                let [c, d] = self.roots[angle];
                angle += k * stride;
                angle -= if angle >= all { all } else { 0 };
                [re + a * c - b * d, im + a * d + b * c]
            });
        }
    }
}
