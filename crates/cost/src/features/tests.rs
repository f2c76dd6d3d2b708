//! Checks the features of a small matmul against values worked out independently.

use tunesmith_ir::Var;

use super::*;
use crate::probe::{TARGET, matmul};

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
        parts: summary.parts,
    };
    assert_eq!(summary, expected);
    let (footprints, warm) =
        (Footprints::new(&nests[0], ranges.len()), Target { cold: false, ..TARGET });
    let cycles = Summary::new(&nests[0], &footprints, &warm).cycles;
    let at_peak = summary.operations / 2.0 / 2.0;
    assert!((at_peak..2.0 * at_peak).contains(&cycles), "{cycles}");
    // With cold weights and no prefetch, the kernel also waits for memory.
    assert!((cycles..2.5 * at_peak).contains(&summary.cycles), "{}", summary.cycles);
}

#[test]
fn a_matmul_has_the_operand_and_loop_features_worked_out_on_paper() {
    let values = Features::new(&matmul(), &TARGET).values;
    let (operands, loops) = values[TOTAL_FEATURES + SUMMARY_FEATURES..RELATIONS_START]
        .split_at(OPERANDS * OPERAND_FEATURES);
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
        details: Default::default(),
        useful_iterations: 1.0,
    };
    for nests in [vec![], vec![scalar]] {
        let Features { values, cycles, .. } =
            Features::new(&Outline { nests, ranges: vec![] }, &TARGET);
        assert_eq!(values.len(), Features::COUNT);
        assert!(cycles > 0.0 && values.iter().all(|value| value.is_finite()));
    }
}
