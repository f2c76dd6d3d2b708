//! Illegal schedules are refused, each with its reason.

use tunesmith_ir::{Api, Caches, Gpu, Isa, Target, Task, language};
use tunesmith_schedule::{Schedule, lower};

const MATMUL: &str = "def f(A: f32[40, 50], B: f32[50, 60]) -> Y {
    Y[i, j] = sum[k](A[i, k] * B[k, j])
}";
const STAGES: &str = "def f(X: f32[8, 30], W: const f32[30]) -> Y {
    C[j] = W[j] * 2
    E[i, j] = exp(X[i, j])
    Z[i] = sum[j](E[i, j])
    Y[i, j] = E[i, j] / Z[i] + C[j]
}";

fn assert_refused(source: &str, cases: &[(&str, &str)]) {
    assert_refused_on(Isa::Avx2, source, cases);
}

fn assert_refused_on(isa: Isa, source: &str, cases: &[(&str, &str)]) {
    let task = Task::row_major(language::parse(source).unwrap());
    let target = Target {
        isa,
        extensions: tunesmith_ir::Extensions::NONE,
        caches: Caches::default(),
        threads: 2,
        cold: true,
    };
    for (steps, reason) in cases {
        let schedule = steps.replace("; ", "\n").parse::<Schedule>();
        let error = schedule.and_then(|schedule| lower(&task, &schedule, &target)).err();
        let message = error.map_or("no error".into(), |error| error.to_string());
        assert!(message.contains(reason), "`{steps}` gave: {message}");
    }
}

#[test]
fn mistakes_in_the_text() {
    assert_refused(
        MATMUL,
        &[
            ("Y: split i 4; split j 4", "line 2"),
            ("Y: tile i 4", "no primitive `tile`"),
            ("Y: split i four", "`four` is not a whole number"),
            ("Y: winograd 4", "height and width"),
            ("Z: unroll i", "only A, B, Y"),
            ("A: unroll i", "an argument"),
            ("Y: unroll m", "its loops are: i j k"),
        ],
    );
}

#[test]
fn illegal_loops() {
    assert_refused(
        MATMUL,
        &[
            ("Y: split i 0", "must be positive"),
            ("Y: split i 9223372036854775807 2", "too large"),
            ("Y: fuse j k", "cannot be fused"),
            ("Y: reorder i i", "named twice"),
            ("Y: parallel k", "would race"),
            ("Y: parallel j", "loops around it"),
            ("Y: interleave i", "does not run over a reduction"),
            ("Y: unroll k; Y: split k 2", "split and fuse first"),
            ("Y: unroll j", "must be unrolled"),
            ("Y: unroll j k", "more than 1024 copies"),
            ("Y: vectorize k", "8 lanes"),
            ("Y: split j 8; Y: vectorize j.1", "innermost"),
            ("Y: reorder k j; Y: unroll j", "60 accumulators"),
        ],
    );
}

#[test]
fn illegal_placements() {
    assert_refused(
        STAGES,
        &[
            ("Y: compute_at Z", "is an output"),
            ("E: compute_at Y i", "Z reads E outside"),
            ("C: compute_at Y i", "at load"),
            ("Z: compute_at Y i; Y: split i 2", "before its compute_at"),
            ("Z: split j 2; Z: compute_at Y i", "must come before"),
            ("Z: compute_at Y; Y: parallel i", "outside a parallel loop"),
            ("Z: pack X", "does not read X"),
            ("E: layout 0", "axis 1 must appear"),
            ("Y: split i 2; E: inline", "afresh"),
        ],
    );
}

#[test]
fn algorithms_that_do_not_apply() {
    assert_refused(
        MATMUL,
        &[
            ("Y: strassen 3", "one level or two"),
            ("Y: split i 2; Y: strassen 1", "must come before"),
            ("Y: phases", "no test on a remainder"),
            ("Y: split_reduction i 4", "does not run over i"),
            ("Y: split_reduction k 50", "from 1 to 49"),
            ("Y: factor A A", "no read of A is left"),
            ("Y: winograd 2 2", "not a window"),
        ],
    );
    assert_refused(STAGES, &[("Z: strassen 1", "not a product"), ("Y: im2col E", "no reduction")]);
}

#[test]
fn steps_for_another_kind_of_processor_and_beyond_a_gpus_limits() {
    assert_refused(
        MATMUL,
        &[("Y: thread i", "only a GPU has"), ("Y: share k A", "only a GPU has")],
    );
    let gpu = Gpu {
        api: Api::Cuda,
        ordinal: 0,
        capability: 75,
        units: 4,
        warp: 32,
        threads: 256,
        shared_bytes: 4096,
        buffers: 64,
    };
    assert_refused_on(
        Isa::Gpu(gpu),
        MATMUL,
        &[
            ("Y: parallel i", "marked for a CPU"),
            ("Y: prefetch A i", "on a GPU use `share`"),
            ("Y: block k", "would race"),
            ("Y: virtual k", "unroll it"),
            ("Y: thread i j", "2400 threads in a block, and the most is 256"),
            ("Y: unroll i j", "2400 outputs"),
            ("Y: reorder k i", "before the loops over terms"),
            ("Y: share i A", "serial loop over terms"),
            ("Y: share k A; Y: share k B", "in one step"),
            ("Y: pipeline 2", "`share` must come before"),
            ("Y: share k A; Y: pipeline 3", "copies in the background"),
            (
                "Y: split k 25; Y: thread j; Y: share k.0 B",
                "bytes of shared memory, and a block has 4096",
            ),
            ("Y: split k 10; Y: unroll j; Y: share k.0 B", "would fetch 600 elements"),
        ],
    );
}

#[test]
fn steps_that_would_break_the_order_of_a_recurrence() {
    let warping = "def f(A: f32[40], B: f32[50]) -> Y {
        D[i, j] = A[i] * B[j] + min(D[i - 1, j] ?? 0, D[i, j - 1] ?? 0)
        Y[] = D[39, 49]
    }";
    assert_refused(
        warping,
        &[
            ("D: parallel i", "must be serial"),
            ("D: split i 4", "cannot be split"),
            ("D: reverse j", "runs the wrong way"),
            ("D: wavefront; D: parallel i", "the loops around it must be"),
            ("D: stagger i 8 4", "not the one that makes the steps"),
            ("D: stagger j 0 4", "must be from 1 to"),
            ("D: fold; D: stagger j 8 4", "must come before"),
            ("D: reverse j; D: stagger j 8 4", "must come before"),
            ("D: stagger j 8 4; D: reverse j.0", "must stay as `stagger` made it"),
            ("D: stagger j 8 4; D: parallel round", "its rounds must be serial"),
            ("D: stagger j 8 4; D: reorder j.0 round", "around its bands"),
            ("D: stagger j 8 4; D: reorder i j.0", "around its steps"),
        ],
    );
    let blur = "def f(X: f32[9, 30]) -> Y {
        Y[t, i] = X[t, i] + Y[t - 1, i - 1] ?? 0 + Y[t - 1, i + 1] ?? 0
    }";
    assert_refused(blur, &[("Y: stagger i 8 2", "must all go one way")]);
}
