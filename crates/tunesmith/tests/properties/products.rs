//! Generates formulas of the kinds that the algorithm rewrites look for, in random sizes.

use fastrand::Rng;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random_product(rng: &mut Rng) -> String {
    let kinds: [fn(&mut Rng) -> String; 5] =
        [matrices, transposed_window, three_factors, grouped_window, rows_in_stages];
    pick(rng, &kinds)(rng)
}

fn constness(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "const"])
}

fn matrices(rng: &mut Rng) -> String {
    let [m, n, k] = [(); 3].map(|()| pick(rng, &[1, 2, 5, 8, 17, 35]));
    let (batch, role) = (pick(rng, &[1, 1, 3]), constness(rng));
    let (shape, read) = if rng.bool() { ([k, n], "k, j") } else { ([n, k], "j, k") };
    format!(
        "def f(A: f32[{batch}, {m}, {k}], B: {role} f32{shape:?}, C: f32[{n}]) -> Y {{
            Y[b, i, j] = sum[k](A[b, i, k] * B[{read}]) - C[j]
        }}"
    )
}

fn transposed_window(rng: &mut Rng) -> String {
    let (c, k, length) = (pick(rng, &[1, 3, 16]), pick(rng, &[1, 5, 16]), rng.i64(1..20));
    let (stride, taps, pad, gap) = (rng.i64(2..5), rng.i64(1..6), rng.i64(0..3), rng.i64(1..4));
    let (at, outputs) = (format!("(i + {pad} - {gap}*r)"), stride * length + rng.i64(0..3));
    format!(
        "def f(X: f32[{c}, {length}], W: const f32[{c}, {k}, {taps}]) -> Y {{
            Y[k, i < {outputs}] = sum[c, r](
                select({at} % {stride} == 0, X[c, {at} / {stride}] ?? 0, 0) * W[c, k, r])
        }}"
    )
}

fn three_factors(rng: &mut Rng) -> String {
    let [i, j, k, r] = [(); 4].map(|()| pick(rng, &[1, 3, 9, 18]));
    let role = constness(rng);
    format!(
        "def f(X: f32[{i}, {j}, {k}], B: {role} f32[{j}, {r}], C: {role} f32[{k}, {r}]) -> Y {{
            Y[i, r] = sum[j, k](X[i, j, k] * B[j, r] * C[k, r])
        }}"
    )
}

fn grouped_window(rng: &mut Rng) -> String {
    let (groups, c, k) = (rng.i64(1..4), pick(rng, &[1, 3, 16]), pick(rng, &[1, 8, 12, 16]));
    let (h, w, stride, role) = (rng.i64(1..5), rng.i64(1..20), rng.i64(1..4), constness(rng));
    let (inputs, filters) = ([groups * c, h, stride * w], [groups * k, c, 2]);
    format!(
        "def f(X: f32{inputs:?}, W: {role} f32{filters:?}) -> Y {{
            Y[k, h, w < {w}] = sum[c, s](X[{c}*(k / {k}) + c, h, {stride}*w + s - 1] ?? 0 * W[k, c, s])
        }}"
    )
}

fn rows_in_stages(rng: &mut Rng) -> String {
    let [m, n, k] = [(); 3].map(|()| pick(rng, &[1, 4, 7, 19]));
    format!(
        "def f(Q: f32[{m}, {k}], K: f32[{n}, {k}]) -> Y {{
            S[i, j] = sum[d](Q[i, d] * K[j, d])
            M[i] = max[j](S[i, j])
            E[i, j] = S[i, j] - M[i]
            Z[i] = sum[j](E[i, j])
            Y[i, d] = sum[j](E[i, j] * K[j, d]) + Z[i]
        }}"
    )
}
