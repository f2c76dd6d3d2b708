//! An outline as a vector of fixed length.
//!
//! In order: totals over all nests, the summary of the heaviest nest, its operands, and its loops
//! from the innermost outwards (AutoTVM's flattened representation). Trees only compare a feature
//! with thresholds, so magnitudes need no logarithm and categories need only distinct numbers.

use tunesmith_ir::Target;
use tunesmith_ir::outline::{LoopKind, Nest, Outline};

use crate::footprint::{Footprints, iterations};
use crate::gpu;
use crate::summary::{Lanes, Summary, usual_stride};

/// The accesses described one by one: the output and two reads.
const OPERANDS: usize = 3;
/// The loops described one by one. Those further out show in the traffic.
const LOOPS: usize = 8;

const TOTAL_FEATURES: usize = 7;
const SUMMARY_FEATURES: usize = 15;
const OPERAND_FEATURES: usize = 5;
const LOOP_FEATURES: usize = 4 + 3 * OPERANDS;

/// What a cost model knows about a scheduled operator.
#[derive(Clone, Debug)]
pub struct Features {
    /// Always `Features::COUNT` of them.
    pub values: Vec<f32>,
    /// A rule of thumb for the run time, positive: the guess to make before any measurement.
    pub cycles: f64,
}

impl Features {
    pub const COUNT: usize =
        TOTAL_FEATURES + SUMMARY_FEATURES + OPERANDS * OPERAND_FEATURES + LOOPS * LOOP_FEATURES;

    pub fn new(outline: &Outline, target: &Target) -> Self {
        if let Some(limits) = target.isa.gpu() {
            let (cycles, values) = gpu::features(outline, limits, target);
            let padded = values.into_iter().map(|value| value as f32).chain(std::iter::repeat(0.0));
            return Self { values: padded.take(Self::COUNT).collect(), cycles };
        }
        let analyse = |nest| {
            let footprints = Footprints::new(nest, outline.ranges.len());
            (nest, Summary::new(nest, &footprints, target), footprints)
        };
        let mut nests: Vec<_> = outline.nests.iter().map(analyse).collect();
        nests.sort_by(|a, b| b.0.useful_iterations.total_cmp(&a.0.useful_iterations));
        let sum_from = |first: usize, part: fn(&Summary) -> f64| -> f64 {
            nests.iter().skip(first).map(|nest| part(&nest.1)).sum()
        };
        let cycles = sum_from(0, |nest| nest.cycles).max(1.0);
        let mut features = Self { values: Vec::with_capacity(Self::COUNT), cycles };
        features.push::<TOTAL_FEATURES>([
            cycles,
            nests.len() as f64,
            sum_from(0, |nest| nest.l1_bytes),
            sum_from(0, |nest| nest.l2_bytes),
            sum_from(1, |nest| nest.iterations),
            sum_from(1, |nest| nest.operations),
            sum_from(1, |nest| nest.cycles),
        ]);
        if let Some((nest, summary, footprints)) = nests.first() {
            let operands = operands(nest);
            features.push_summary(summary);
            features.push_operands(nest, operands, footprints, target);
            features.push_loops(nest, operands, footprints);
        }
        features.values.resize(Self::COUNT, 0.0);
        features
    }

    fn push<const N: usize>(&mut self, values: [f64; N]) {
        self.values.extend(values.map(|value| value as f32));
    }

    fn push_summary(&mut self, summary: &Summary) {
        self.push::<SUMMARY_FEATURES>([
            summary.iterations,
            summary.operations,
            summary.waste,
            summary.lanes,
            summary.accumulators,
            summary.loads_per_operation,
            summary.tile_reduction,
            summary.stores_per_output,
            summary.body,
            summary.inner_trips,
            summary.work_items,
            summary.balance,
            summary.l1_bytes,
            summary.l2_bytes,
            summary.cycles,
        ]);
    }

    fn push_operands(
        &mut self,
        nest: &Nest,
        operands: [Option<usize>; OPERANDS],
        footprints: &Footprints,
        target: &Target,
    ) {
        for operand in operands {
            self.push::<OPERAND_FEATURES>(operand.map_or_else(Default::default, |at| {
                let access = &nest.accesses[at];
                // Whether the operand streams: its step in the innermost real loop that moves it.
                let serial = footprints.loops.iter().filter(|l| l.kind == LoopKind::Serial);
                let mut strides = serial.map(|l| usual_stride(&access.offset, l.var));
                [
                    f64::from(Lanes::of(access, nest) as u8),
                    strides.find(|stride| *stride > 0.0).unwrap_or(0.0),
                    footprints.traffic(target.caches.l1).nth(at).unwrap_or(0.0),
                    footprints.traffic(target.caches.l2).nth(at).unwrap_or(0.0),
                    footprints.per_thread(target.threads).nth(at).map_or(0.0, |own| own.bytes),
                ]
            }));
        }
    }

    fn push_loops(
        &mut self,
        nest: &Nest,
        operands: [Option<usize>; OPERANDS],
        footprints: &Footprints,
    ) {
        for (depth, each) in footprints.loops.iter().take(LOOPS).enumerate() {
            let (inside, outside) = footprints.loops.split_at(depth + 1);
            let inside = iterations(inside);
            let annotation = 8 * u8::from(each.reduces) + each.kind as u8;
            self.push([each.extent as f64, f64::from(annotation), inside, iterations(outside)]);
            for operand in operands {
                self.push(operand.map_or([0.0; 3], |at| {
                    let touched = footprints.at(depth + 1)[at].elements;
                    [touched, inside / touched, usual_stride(&nest.accesses[at].offset, each.var)]
                }));
            }
        }
    }
}

/// The positions of the output, the first read and the last, with weights counted last, so that a
/// feature keeps its meaning however the expression orders its factors.
fn operands(nest: &Nest) -> [Option<usize>; OPERANDS] {
    let reads = |constant: bool| {
        (1..nest.accesses.len()).filter(move |at| nest.accesses[*at].constant == constant)
    };
    let mut reads = reads(false).chain(reads(true));
    [(!nest.accesses.is_empty()).then_some(0), reads.next(), reads.next_back()]
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::outline::{Access, Loop};
    use tunesmith_ir::{Caches, Index, Interval, Isa, Var};

    use super::*;

    const TARGET: Target = Target {
        isa: Isa::Avx2,
        caches: Caches { l1: 32 << 10, l2: 1 << 20, l3: 8 << 20 },
        threads: 2,
    };

    /// `Y[i, j] = sum[k](W[k, j] * X[i, k])` for 40 x 64 x 256, in tiles of 6 rows by two vectors.
    fn matmul() -> Outline {
        use LoopKind::*;
        let loops = [
            (7, Parallel),
            (4, Serial),
            (1, Serial),
            (256, Serial),
            (6, Unrolled),
            (2, Unrolled),
            (8, Vector),
        ];
        let loops: Vec<_> = (0..)
            .zip(loops)
            .map(|(at, (extent, kind))| Loop { var: Var(at), extent, kind, reduces: at == 3 })
            .collect();
        let var = |at| Index::from(Var(at));
        let (i, j, k) = (var(0) * 6 + var(4), var(1) * 16 + var(5) * 8 + var(6), var(3));
        let access = |row: &Index, column: &Index, shape: [i64; 2], constant| Access {
            shape: shape.into(),
            subscripts: vec![row.clone(), column.clone()],
            offset: row.clone() * shape[1] + column.clone(),
            constant,
            prefetch: None,
        };
        let accesses = vec![
            access(&i, &j, [40, 64], false),
            access(&k, &j, [256, 64], true),
            access(&i, &k, [40, 256], false),
        ];
        let ranges = loops.iter().map(|each| Interval::below(each.extent)).collect();
        let useful_iterations = 40.0 * 64.0 * 256.0;
        Outline {
            nests: vec![Nest {
                loops,
                tile_start: 3,
                accesses,
                arithmetic: 1.0,
                skipped: 0.0,
staging: Default::default(),
                useful_iterations,
            }],
            ranges,
        }
    }

    #[test]
    fn a_matmul_has_the_summary_worked_out_on_paper() {
        let Outline { nests, ranges } = &matmul();
        let summary = Summary::new(&nests[0], &Footprints::new(&nests[0], ranges.len()), &TARGET);
        let expected = Summary {
            iterations: 42.0 * 64.0 * 256.0,
            operations: 42.0 * 8.0 * 256.0,
            waste: 42.0 / 40.0,
            lanes: 8.0,
            accumulators: 12.0,
            loads_per_operation: (6.0 + 2.0) / 12.0,
            tile_reduction: 256.0,
            stores_per_output: 1.0,
            body: 12.0,
            inner_trips: 256.0,
            work_items: 7.0,
            balance: 7.0 / 8.0,
            // A panel of W falls into a quarter of L1's sets, so each tile fetches its operands anew.
            l1_bytes: 4.0 * (42.0 * 64.0 + 4.0 * 42.0 * 256.0 + 7.0 * 256.0 * 64.0),
            l2_bytes: 4.0 * (42.0 * 64.0 + 42.0 * 256.0 + 256.0 * 64.0),
            cycles: summary.cycles,
        };
        assert_eq!(summary, expected);
        let mut warm = nests[0].clone();
        warm.accesses[1].constant = false;
        let cycles = Summary::new(&warm, &Footprints::new(&warm, ranges.len()), &TARGET).cycles;
        let at_peak = summary.operations / 2.0 / 2.0;
        assert!((at_peak..2.0 * at_peak).contains(&cycles), "{cycles}");
        // Weights that are not prefetched are waited for.
        assert!((cycles..2.5 * at_peak).contains(&summary.cycles), "{}", summary.cycles);
    }

    #[test]
    fn a_matmul_has_the_operand_and_loop_features_worked_out_on_paper() {
        let values = Features::new(&matmul(), &TARGET).values;
        let (operands, loops) =
            values[TOTAL_FEATURES + SUMMARY_FEATURES..].split_at(OPERANDS * OPERAND_FEATURES);
        // Y, then X, then the weight. The busier thread has 24 rows.
        let (y, x, w) = (4.0 * 42.0 * 64.0, 4.0 * 42.0 * 256.0, 4.0 * 256.0 * 64.0);
        assert_eq!(operands[..5], [1.0, 16.0, y, y, 4.0 * 24.0 * 64.0]);
        assert_eq!(operands[5..10], [0.0, 1.0, 4.0 * x, x, 4.0 * 24.0 * 256.0]);
        assert_eq!(operands[10..], [1.0, 64.0, 7.0 * w, w, w]);

        let loops: Vec<_> = loops.chunks(LOOP_FEATURES).collect();
        let extents: Vec<_> = loops.iter().map(|features| features[0]).collect();
        assert_eq!(extents, [8.0, 2.0, 6.0, 256.0, 4.0, 7.0, 0.0, 0.0]);
        let (iterations, touched_reuse_stride) = loops[3][2..].split_at(2);
        assert_eq!(iterations, [256.0 * 96.0, 28.0]);
        assert_eq!(touched_reuse_stride, [96.0, 256.0, 0.0, 1536.0, 16.0, 1.0, 4096.0, 6.0, 64.0]);
    }

    #[test]
    fn weights_cost_less_when_their_fetch_is_spread_over_all_their_uses() {
        let cycles = |prefetch: Option<usize>| {
            let mut outline = matmul();
            outline.nests[0].accesses[1].prefetch = prefetch.map(Var);
            outline.nests[0].loops.swap(0, 1);
            Features::new(&outline, &TARGET).cycles
        };
        // Loop 1 goes over the panels, and loop 3 over the terms of one tile.
        assert!(cycles(Some(1)) < cycles(Some(3)) && cycles(Some(3)) <= cycles(None));
    }

    #[test]
    fn a_light_nest_adds_to_the_totals_and_leaves_the_rest() {
        let mut outline = matmul();
        let alone = Features::new(&outline, &TARGET);
        let mut copy = Nest { tile_start: 0, useful_iterations: 96.0, ..outline.nests[0].clone() };
        copy.loops.drain(..4);
        outline.nests.insert(0, copy);
        let both = Features::new(&outline, &TARGET);
        assert_eq!(both.values[TOTAL_FEATURES..], alone.values[TOTAL_FEATURES..]);
        assert_eq!(both.values[4..6], [96.0, 12.0]);
        assert!(both.cycles > alone.cycles);
    }

    #[test]
    fn scalars_and_empty_outlines_have_finite_features() {
        let scalar = Nest {
            loops: vec![],
            tile_start: 0,
            accesses: vec![],
            arithmetic: 1.0,
            skipped: 0.0,
staging: Default::default(),
            useful_iterations: 1.0,
        };
        for nests in [vec![], vec![scalar]] {
            let Features { values, cycles } =
                Features::new(&Outline { nests, ranges: vec![] }, &TARGET);
            assert_eq!(values.len(), Features::COUNT);
            assert!(cycles > 0.0 && values.iter().all(|value| value.is_finite()));
        }
    }
}
