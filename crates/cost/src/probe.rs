//! A fixed outline. Stored trees carry its features, which show whether those still mean the same.

use tunesmith_ir::outline::{Access, Details, Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Caches, Index, Interval, Isa, Target, TensorId, Var};

pub const TARGET: Target = Target {
    isa: Isa::Avx2,
    extensions: tunesmith_ir::Extensions::NONE,
    caches: Caches { l1: 32 << 10, l2: 1 << 20, l3: 8 << 20 },
    threads: 2,
    cold: true,
};

/// `Y[i, j] = sum[k](W[k, j] * X[i, k])` for 40 x 64 x 256, in tiles of 6 rows by two vectors.
pub fn matmul() -> Outline {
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
        bytes: 4,
        tensor: TensorId(0),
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
            details: Details { epilogue: 2.0, epilogue_reads: 1, guards: 1, ..Details::default() },
            useful_iterations,
        }],
        ranges,
    }
}
