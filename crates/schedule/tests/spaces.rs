//! The search spaces find the expected structure in formulas, without knowing any operator by name.

use std::collections::{HashMap, HashSet};

use tunesmith_cost::cycles;
use tunesmith_ir::outline::{LoopKind, Nest};
use tunesmith_ir::{Caches, Isa, Target, Task, language};
use tunesmith_schedule::{Space, estimate, lower, outline_of};

const TARGET: Target = Target {
    isa: Isa::Avx512,
    extensions: tunesmith_ir::Extensions::NONE,
    caches: Caches { l1: 32 << 10, l2: 1 << 20, l3: 16 << 20 },
    threads: 2,
    cold: true,
};

const CONVOLUTION: &str = "def f(X: f32[1, 64, 28, 28], W: const f32[64, 64, 3, 3]) -> Y {
    Y[n, k, h < 28, w < 28] = sum[c, r, s](X[n, c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s])
}";
const MATMUL: &str = "def f(A: f32[1030, 1100], B: f32[1100, 1200]) -> Y {
    Y[i, j] = sum[k](A[i, k] * B[k, j])
}";

fn task(source: &str) -> Task {
    Task::row_major(language::parse(source).unwrap())
}

/// The text of each starting point's schedule, after checking that it lowers.
fn starting_schedules(task: &Task) -> Vec<String> {
    let space = Space::new(task, &TARGET);
    let schedules = space.starting_points(16).into_iter().map(|at| space.schedule(&at).unwrap());
    schedules
        .inspect(|schedule| _ = lower(task, schedule, &TARGET).unwrap())
        .map(|schedule| schedule.to_string())
        .collect()
}

fn heaviest_nest(source: &str) -> Nest {
    let space = Space::new(&task(source), &TARGET);
    let (_, outline) = space.outline(&space.starting_points(1)[0]).unwrap();
    outline
        .nests
        .into_iter()
        .max_by(|a, b| a.useful_iterations.total_cmp(&b.useful_iterations))
        .unwrap()
}

#[test]
fn any_semiring_gets_a_vector_register_tile() {
    for term in ["sum[k](A[i, k] * B[k, j])", "max[k](A[i, k] + B[k, j])"] {
        let source =
            format!("def f(A: f32[200, 300], B: f32[300, 256]) -> Y {{ Y[i, j] = {term} }}");
        let nest = heaviest_nest(&source);
        let (tile, vector) = (&nest.loops[nest.tile_start..], nest.loops.last().unwrap());
        let outputs = tile.iter().filter(|each| each.kind == LoopKind::Unrolled && !each.reduces);
        assert_eq!((vector.kind, vector.extent), (LoopKind::Vector, 16), "{term}");
        assert!(outputs.map(|each| each.extent).product::<i64>() >= 8, "{term}: {tile:?}");
    }
}

#[test]
fn algorithms_are_offered_only_where_the_numerics_allow_them() {
    use tunesmith_ir::Numerics::*;
    for (source, steps, [barred, least]) in [
        (CONVOLUTION, &["winograd"][..], [Direct, Guarded]),
        (MATMUL, &["strassen 1", "strassen 2"], [Guarded, Loose]),
    ] {
        for numerics in [barred, least] {
            let mut task = task(source);
            task.func.numerics = numerics;
            let starts = starting_schedules(&task).concat();
            assert!(steps.iter().all(|step| starts.contains(step) == (numerics >= least)));
        }
    }
}

#[test]
fn winograd_is_offered_for_wide_strided_and_one_dimensional_windows() {
    let window = |input: &str, taps: &str, output: &str, read: &str| {
        let terms = if taps.contains(',') { "c, r, s" } else { "c, r" };
        let mut task = task(&format!(
            "def f(X: f32[64, {input}], W: const f32[64, 64, {taps}]) -> Y {{
                Y[k, {output}] = sum[{terms}](X[c, {read}] ?? 0 * W[k, {terms}])
            }}"
        ));
        task.func.numerics = tunesmith_ir::Numerics::Guarded;
        starting_schedules(&task).concat()
    };
    let square = "h < 28, w < 28";
    assert!(window("28, 28", "5, 5", square, "h + r - 2, w + s - 2").contains("winograd 2 2"));
    assert!(window("56, 56", "3, 3", square, "2 * h + r - 1, 2 * w + s - 1").contains("winograd"));
    assert!(window("900", "5", "w < 900", "w + r - 2").contains("winograd 1 4"));
    assert!(!window("900", "3", "w < 900", "w + 2 * r - 2").contains("winograd"));
}

#[test]
fn a_move_to_another_variant_keeps_the_choices_of_the_knobs_that_both_have() {
    let mut task = task(CONVOLUTION);
    task.func.numerics = tunesmith_ir::Numerics::Guarded;
    let space = Space::new(&task, &TARGET);
    let text = |config: &[u16]| space.schedule(config).map(|schedule| schedule.to_string());
    let start = space.default_config().unwrap();
    let tiled = (1..start.len())
        .flat_map(|knob| (0..space.choices(start[0])[knob]).map(move |to| (knob, to)));
    let mut tiled =
        tiled.map(|(knob, to)| [&start[..knob], &[to as u16], &start[knob + 1..]].concat());
    let odd =
        tiled.find(|config| text(config).is_some_and(|it| it.contains("winograd 2 3"))).unwrap();
    let others = (0..space.knobs()[0] as u16).filter(|&variant| variant != odd[0]);
    let moved = Vec::from_iter(others.map(|variant| text(&space.moved(&odd, variant)).unwrap()));
    let with_winograd = Vec::from_iter(moved.iter().filter(|it| it.contains("winograd")));
    assert!(
        !with_winograd.is_empty() && with_winograd.iter().all(|it| it.contains("winograd 2 3"))
    );
    // The others have nothing in common with it, and still get work for both threads.
    assert!(moved.iter().all(|schedule| schedule.contains("parallel")));
}

#[test]
fn every_schedule_has_one_of_the_candidate_layouts() {
    let mut task = task(CONVOLUTION);
    let layouts = ["0 2 3 1", "0 1/8 2 3 1"];
    task.candidates
        .push((task.func.find("X").unwrap(), layouts.map(|l| l.parse().unwrap()).into()));
    let schedules = starting_schedules(&task);
    let uses =
        |layout| schedules.iter().filter(|s| s.contains(&format!("X: layout {layout}\n"))).count();
    let counts = layouts.map(uses);
    assert!(
        counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] == schedules.len(),
        "{counts:?}"
    );
}

#[test]
fn stages_over_large_rows_share_one_kernel() {
    let task = task(
        "def f(X: f32[5000, 900]) -> Y {
            Norm[i] = sum[j](X[i, j] * X[i, j])
            Y[i, j] = X[i, j] / sqrt(Norm[i])
        }",
    );
    let schedule = Space::new(&task, &TARGET).default_schedule();
    assert_eq!(lower(&task, &schedule, &TARGET).unwrap().kernels.len(), 1, "{schedule}");
}

#[test]
fn a_transposed_window_multiplies_by_no_zeros() {
    let nest = heaviest_nest(
        "def f(X: f32[32, 40], W: const f32[32, 16, 6]) -> Y {
            Y[k, i < 120] = sum[c, r](select((i - r) % 3 == 0, X[c, (i - r) / 3] ?? 0, 0) * W[c, k, r])
        }",
    );
    assert_eq!(nest.useful_iterations, f64::from(16 * 120 * 32 * 2));
}

#[test]
fn a_long_sum_is_shared_among_threads() {
    for (shape, axes) in [("3000001", "i"), ("900, 1100", "i, j")] {
        let nest = heaviest_nest(&format!(
            "def f(X: f32[{shape}]) -> Y {{ Y[] = sum[{axes}](X[{axes}]) }}"
        ));
        assert_eq!(nest.loops[0].kind, LoopKind::Parallel, "{shape}");
    }
}

const SMALL_IMAGE: &str = "def f(X: f32[1, 256, 14, 14], W: const f32[256, 256, 3, 3]) -> Y {
    Y[n, k, h < 14, w < 14] = sum[c, r, s](X[n, c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s])
}";
const SOFTMAX: &str = "def f(X: f32[300, 500]) -> Y {
    Top[i] = max[j](X[i, j])
    Total[i] = sum[j](exp(X[i, j] - Top[i]))
    Y[i, j] = exp(X[i, j] - Top[i]) / Total[i]
}";

#[test]
fn the_default_is_estimated_about_as_fast_as_the_best_starting_point() {
    for source in [SMALL_IMAGE, MATMUL, SOFTMAX] {
        for (isa, threads) in [(Isa::Avx512, 2), (Isa::Avx2, 16), (Isa::Neon, 1)] {
            let (task, target) = (task(source), Target { isa, threads, ..TARGET });
            let space = Space::new(&task, &target);
            let start = space.schedule(&space.starting_points(1)[0]).unwrap();
            let shown = format!("{}\n{start}", space.default_schedule());
            let [default, start] =
                [space.default_schedule(), start].map(|it| estimate(&task, &it, &target).unwrap());
            assert!(default < 1.15 * start, "{isa}, {threads}: {default} > {start}:\n{shown}");
        }
    }
}

/// Estimates skip the steps' text and share their rewrites, so they could drift from the schedule.
#[test]
fn a_configuration_is_estimated_like_its_schedule() {
    let mut rng = fastrand::Rng::with_seed(0);
    for task in [CONVOLUTION, MATMUL, SOFTMAX].map(task) {
        let (space, mut hashes) = (Space::new(&task, &TARGET), HashMap::new());
        for mut config in space.starting_points(16).into_iter().cycle().take(200) {
            let knob = rng.usize(1..config.len());
            config[knob] = rng.usize(..space.choices(config[0])[knob]) as u16;
            let Some(schedule) = space.schedule(&config) else { continue };
            let (hash, outline) = space.outline(&config).unwrap();
            let replayed = outline_of(&task, &schedule.to_string().parse().unwrap(), &TARGET);
            assert_eq!(
                cycles(&outline, &TARGET),
                cycles(&replayed.unwrap(), &TARGET),
                "{schedule}"
            );
            assert_eq!(*hashes.entry(schedule).or_insert(hash), hash);
        }
        assert_eq!(hashes.values().collect::<HashSet<_>>().len(), hashes.len());
    }
}

#[test]
fn a_default_tile_does_not_straddle_the_panels_of_packed_weights() {
    for (rows, depth, columns) in [(128, 1536, 384), (64, 96, 192), (200, 768, 576)] {
        let mut task = task(&format!(
            "def f(A: f32[{rows}, {depth}], W: const f32[{depth}, {columns}]) -> Y {{
                Y[i, j] = sum[k](A[i, k] * W[k, j])
            }}"
        ));
        task.layouts[1] = "1/64 0 1".parse().unwrap();
        let space = Space::new(&task, &TARGET);
        let (_, outline) = space.outline(&space.default_config().unwrap()).unwrap();
        let nest = outline.nests.last().unwrap();
        let weights = nest.accesses.iter().find(|access| access.constant).unwrap();
        let tile = nest.loops[nest.tile_start..].iter().filter(|each| !each.reduces);
        let across = tile.filter(|each| weights.offset.uses(each.var));
        let width: i64 = across.map(|each| each.extent).product();
        assert!(width % 64 == 0 || 64 % width == 0, "{width}");
    }
}
