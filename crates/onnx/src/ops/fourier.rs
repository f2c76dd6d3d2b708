//! The fast Fourier transform, of any length.

use std::f64::consts::{PI, TAU};

use crate::error::{Result, require};

/// The longest transform.
const MAX_LENGTH: i64 = 1 << 26;
/// Splitting takes time in proportion to each prime factor. Beyond this one, a convolution is faster.
const MOST_FACTOR: usize = 128;

pub type Complex = [f64; 2];

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([re, im]: Complex) -> Complex {
    [re, -im]
}

/// A transform of one length, with no scaling.
pub struct Transform {
    splitting: Splitting,
    chirp: Option<Chirp>,
}

/// Bluestein's form of a transform: a convolution, which is done at a power of two.
struct Chirp {
    factors: Vec<Complex>,
    /// The spectrum of the filter, over its length.
    filter: Vec<Complex>,
}

impl Transform {
    pub fn new(length: i64, inverse: bool) -> Result<Self> {
        require!(
            (1..=MAX_LENGTH).contains(&length),
            "it cannot transform a length of {length}; the range is 1 to {MAX_LENGTH}"
        );
        let length = length as usize;
        let mut rest = length;
        while let Some(factor) = (2..=MOST_FACTOR).find(|&own| rest.is_multiple_of(own)) {
            rest /= factor;
        }
        if rest == 1 {
            return Ok(Self { splitting: Splitting::new(length, inverse), chirp: None });
        }
        let (padded, sign) = ((2 * length).next_power_of_two(), if inverse { 1.0 } else { -1.0 });
        let factor = |k: usize| {
            let angle = sign * PI * (k * k % (2 * length)) as f64 / length as f64;
            [angle.cos(), angle.sin()]
        };
        let (factors, splitting) =
            (Vec::from_iter((0..length).map(factor)), Splitting::new(padded, false));
        let filter = splitting.run(|k| {
            let own = factors.get(k.min(padded - k)).map_or([0.0; 2], |&own| conjugate(own));
            own.map(|part| part / padded as f64)
        });
        Ok(Self { splitting, chirp: Some(Chirp { factors, filter }) })
    }

    pub fn run(&self, signal: impl Fn(usize) -> Complex) -> Vec<Complex> {
        let Some(Chirp { factors, filter }) = &self.chirp else {
            return self.splitting.run(signal);
        };
        let spectrum =
            self.splitting.run(|k| factors.get(k).map_or([0.0; 2], |&own| times(signal(k), own)));
        // The inverse transform is the forward one between two conjugations.
        let convolved = self.splitting.run(|k| conjugate(times(spectrum[k], filter[k])));
        let mut result: Vec<_> = convolved
            .into_iter()
            .zip(factors)
            .map(|(own, &by)| times(conjugate(own), by))
            .collect();
        // These bins are plain sums, and those of a real signal must be real.
        let (length, add) = (result.len(), |[a, b]: Complex, [c, d]: Complex| [a + c, b + d]);
        result[0] = (0..length).map(&signal).fold([0.0; 2], add);
        if length.is_multiple_of(2) {
            let signed = |k: usize| signal(k).map(|part| if k % 2 == 1 { -part } else { part });
            result[length / 2] = (0..length).map(signed).fold([0.0; 2], add);
        }
        result
    }
}

/// Cooley and Tukey's splitting of a length over its prime factors.
struct Splitting {
    roots: Vec<Complex>,
}

impl Splitting {
    fn new(length: usize, inverse: bool) -> Self {
        let step = if inverse { TAU } else { -TAU } / length as f64;
        // Exact at quarter turns, so that a real signal's middle bin is real: models test its sign.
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

    /// Transforms as many elements of `signal` as `result` has, evenly spaced.
    fn split(&self, signal: &[Complex], result: &mut [Complex], spare: &mut [Complex]) {
        let (count, all) = (result.len(), self.roots.len());
        if count == 1 {
            return result[0] = signal[0];
        }
        let parts = (2..=count.isqrt()).find(|&n| count.is_multiple_of(n)).unwrap_or(count);
        let (each, stride) = (count / parts, all / count);
        for (part, (own, free)) in spare.chunks_mut(each).zip(result.chunks_mut(each)).enumerate() {
            self.split(&signal[part * stride..], own, free);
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
