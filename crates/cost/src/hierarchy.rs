//! Measures the latency and bandwidth of this machine's caches and memory. PolyDL's heuristic weighs
//! its bytes by them, and a task's trees get them as features.

use std::hint::black_box;
use std::time::Instant;

use tunesmith_ir::Caches;

use crate::Features;
use crate::reuse::{LEVELS, Sizes};

const LINE_WORDS: usize = 16;
/// The number of dependent loads that are timed to measure a level's latency.
const HOPS: usize = 1 << 14;
/// At least this many bytes are read to measure a level's bandwidth.
const READ_BYTES: usize = 8 << 20;
const MAX_BYTES: i64 = 256 << 20;
/// A load from L1 takes about this many cycles on every processor, which gives the clock's rate.
const L1_LATENCY_CYCLES: f64 = 5.0;

/// For each memory level, its latency in seconds and its bandwidth in bytes per second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hierarchy(pub [[f64; 2]; LEVELS]);

impl Hierarchy {
    pub fn measure(Caches { l1, l2, l3 }: Caches) -> Self {
        let sizes = [l1 / 2, l2 / 2, (l3 / 2).min(8 * l2), 2 * l3];
        Self(sizes.map(|bytes| {
            let words = pointer_chase(bytes.min(MAX_BYTES) as usize);
            // Bandwidth goes first, since reading the buffer also loads it into the level.
            let bandwidth = bandwidth(&words);
            [latency(&words), bandwidth]
        }))
    }

    /// PolyDL's cost for a schedule whose levels serve these bytes. Lower means faster.
    pub fn cost(&self, sizes: &Sizes) -> f64 {
        let levels = sizes.iter().zip(self.0);
        levels.map(|(bytes, [latency, bandwidth])| bytes * latency / bandwidth).sum()
    }

    /// A schedule's cycles on this machine, as shares of the rule of thumb's, which assumes a typical
    /// one: for its traffic, for the starts of its streams, and in all, with and without overlap.
    pub fn features(&self, Features { demand, cycles, .. }: &Features) -> [f32; 4] {
        let (cycle, beyond_l1) = (self.0[0][0] / L1_LATENCY_CYCLES, &self.0[1..]);
        let moving = demand.bytes.iter().zip(beyond_l1).map(|(bytes, [_, rate])| bytes / rate);
        let waiting = demand.streams.iter().zip(beyond_l1).map(|(count, [wait, _])| count * wait);
        let (moving, waiting) = (moving.sum::<f64>() / cycle, waiting.sum::<f64>() / cycle);
        let totals = [demand.compute.max(moving), demand.compute + moving];
        [moving, waiting, totals[0], totals[1]].map(|own| (own / cycles) as f32)
    }
}

/// Builds a buffer in which each cache line holds the index of the next. The cycle visits every
/// line, in an order that a prefetcher cannot predict.
fn pointer_chase(bytes: usize) -> Vec<u32> {
    let lines = 1usize << (bytes / 4 / LINE_WORDS).max(4).ilog2();
    let next = |line: usize| (line.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)) % lines;
    (0..lines).flat_map(|line| [(next(line) * LINE_WORDS) as u32; LINE_WORDS]).collect()
}

fn bandwidth(words: &[u32]) -> f64 {
    let (start, passes) = (Instant::now(), READ_BYTES.div_ceil(size_of_val(words)));
    for _ in 0..passes {
        black_box(black_box(words).iter().fold(0, |sum, word| sum ^ word));
    }
    (passes * size_of_val(words)) as f64 / start.elapsed().as_secs_f64().max(1e-9)
}

fn latency(words: &[u32]) -> f64 {
    let start = Instant::now();
    black_box((0..HOPS).fold(0, |at, _| words[at] as usize));
    start.elapsed().as_secs_f64().max(1e-9) / HOPS as f64
}

#[cfg(test)]
mod tests {
    use super::Hierarchy;
    use crate::features::{Demand, Features};

    #[test]
    fn slower_memory_shows_in_the_features() {
        let demand = Demand { compute: 60.0, bytes: [0.0, 0.0, 400.0], ..Demand::default() };
        let features = Features { values: vec![], cycles: 100.0, nests: vec![], demand };
        let with = |rate| Hierarchy([[5.0, 64.0], [14.0, 32.0], [50.0, 16.0], [300.0, rate]]);
        assert_eq!(with(8.0).features(&features), [0.5, 0.0, 0.6, 1.1]);
        assert_eq!(with(4.0).features(&features), [1.0, 0.0, 1.0, 1.6]);
    }

    #[test]
    fn the_pointer_chase_visits_every_line() {
        let words = super::pointer_chase(1 << 16);
        let visited = std::iter::successors(Some(words[0]), |&at| Some(words[at as usize]));
        assert_eq!(visited.take_while(|&at| at != 0).count(), 1023);
    }
}
