//! Libraries that are exported once, with open dimensions, and run from C at several sizes.

use std::fs;
use std::process::Command;

use tunesmith::{Model, Options, Session, Target, Tensor};

use crate::{Sandbox, assert_says};

const BLOCK: &str = "def block(
    X: f32[B, N, 32], Wq: const f32[32, 32], Wk: const f32[32, 32], Wo: const f32[32, 48]
) -> Y {
    Q[b, i, d] = sum[k](X[b, i, k] * Wq[k, d])
    K[b, i, d] = sum[k](X[b, i, k] * Wk[k, d])
    S[b, i, j] = sum[d](Q[b, i, d] * K[b, j, d]) * 0.01
    E[b, i, j] = exp(S[b, i, j] - max[k](S[b, i, k]))
    A[b, i, d] = sum[j](E[b, i, j] * X[b, j, d]) / sum[k](E[b, i, k])
    Y[b, i, d] = max(sum[k](A[b, i, k] * Wo[k, d]), 0)
}";

/// Runs one session at each pair of sizes in its arguments, and prints the outputs' bytes.
const AT_EACH_SIZE: &str = r#"
int main(int argc, char **argv) {
    model_t *session = model_create(3);
    for (int at = 1; at < argc; at += 2) {
        int64_t dims[MODEL_DIMS] = {atoi(argv[at]), atoi(argv[at + 1])};
        model_shape_t in, out;
        assert(model_shapes(dims, &in, &out) == MODEL_OK);
        assert(out.rank == 3 && out.extents[1] == dims[1] && out.extents[2] == 48);
        float *x = malloc(in.bytes), *y = malloc(out.bytes);
        for (size_t n = 0; n < in.bytes / sizeof *x; n++) x[n] = n % 23 / 16.0f - 0.75f;
        assert(model_run_sized(session, dims, (const void *[]){x}, (void *[]){y}) == MODEL_OK);
        fwrite(y, 1, out.bytes, stdout);
        free(x), free(y);
    }
    model_destroy(session);
}
"#;

/// Compiles a C program against the library in `out`, runs it, and returns its output.
fn run_c(sandbox: &Sandbox, main: &str, arguments: &[i64]) -> Vec<u8> {
    let headers = ["<assert.h>", "<stdio.h>", "<stdlib.h>", "<sys/resource.h>", "\"out/model.h\""];
    sandbox
        .write("main.c", &(headers.map(|header| format!("#include {header}\n")).concat() + main));
    let flags = "-std=c11 -Wall -Wextra -Werror main.c out/libmodel.a -lpthread -lm -o main";
    let built = Command::new("cc").args(flags.split(' ')).current_dir(&sandbox.0).status();
    assert!(built.unwrap().success());
    let arguments = arguments.iter().map(i64::to_string);
    let output = Command::new(sandbox.path("main")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn one_export_gives_a_sessions_bits_at_every_size() {
    let sandbox = Sandbox::new();
    sandbox.write("block.te", BLOCK);
    let sizes = [[1, 1], [1, 17], [3, 128], [5, 1], [2, 300], [1, 17]];
    // A session compiles C for this processor, which may fuse multiplications and additions.
    for (flag, target) in [("native", Target::Native), ("c --cc 'cc -march=native'", Target::C)] {
        sandbox.exits(0, &format!("export block.te --threads 2 --target {flag} --out out"));
        assert_says(
            &sandbox.read("out/model.h"),
            &["dims[1] is \"N\": from 1 to 2147483647", "\"Y\": float[B][N][48]"],
        );
        let mut options = Options::default();
        (options.target, options.threads, options.database) = (target, Some(2), None);
        let session = Session::new(Model::from_formula(BLOCK).unwrap(), &options).unwrap();
        let expected = sizes.iter().flat_map(|&[batch, length]| {
            let x = (0..batch * length * 32).map(|n| (n % 23) as f32 / 16.0 - 0.75).collect();
            let x = Tensor::new(&[batch, length, 32], x).unwrap();
            session.call(&[x.view()], &mut || false).unwrap()[0].bytes().to_vec()
        });
        let output = run_c(&sandbox, AT_EACH_SIZE, sizes.as_flattened());
        assert!(output == Vec::from_iter(expected), "the bits differ for {flag}");
    }
}

#[test]
fn each_fault_has_its_code_and_leaves_the_session_usable() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pairs.te",
        "def pairs(X: f32[N], I: i32[M]) -> Y {
            E[i, j] = exp(X[i] * X[j])
            R[j] = sum[i](E[i, j])
            Y[m] = sum[j](E[I[m], j] / R[j]) + X[2]
        }",
    );
    let notices = sandbox.exits(0, "export pairs.te --threads 2 --out out").1;
    assert_says(&notices, &["the library runs only if N is at least 3"]);
    let main = r#"
        static float x[1 << 16], y[128];
        static int32_t positions[128];

        static int run(model_t *session, int64_t n, int64_t m) {
            const void *inputs[] = {x, positions};
            return model_run_sized(session, (int64_t[]){n, m}, inputs, (void *[]){y});
        }

        int main(void) {
            model_t *session = model_create(2);
            assert(run(session, 4, 1) == MODEL_OK && y[0] == 1);
            assert(run(0, 4, 1) == MODEL_NULL_POINTER);
            assert(model_run_sized(session, 0, 0, 0) == MODEL_NULL_POINTER);
            assert(model_run_sized(session, (int64_t[]){4, 1}, 0, 0) == MODEL_NULL_POINTER);
            const int64_t outside[] = {INT64_MIN, -1, 0, 2, INT32_MAX + 1LL, INT64_MAX};
            for (int at = 0; at < 6; at++) {
                assert(run(session, outside[at], 1) == MODEL_SIZE_OUT_OF_RANGE);
            }
            assert(model_shapes((int64_t[]){4, 0}, 0, 0) == MODEL_SIZE_OUT_OF_RANGE);
            assert(model_shapes((int64_t[]){INT32_MAX, 1}, 0, 0) == MODEL_TOO_LARGE);
            assert(run(session, INT32_MAX, INT32_MAX) == MODEL_TOO_LARGE);
            positions[0] = 4;
            assert(run(session, 4, 1) == MODEL_INDEX_OUT_OF_RANGE);
            assert(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}) == 0);
            /* The program for many positions stores E. */
            assert(run(session, 20000, 128) == MODEL_OUT_OF_MEMORY);
            y[0] = 0;
            assert(run(session, 8, 1) == MODEL_OK && y[0] == 1);
            model_destroy(session);
        }
    "#;
    run_c(&sandbox, main, &[]);
}

#[test]
fn the_example_takes_the_sizes_that_stay_open() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "scale.te",
        "def f(X: f32[B, N, D], W: const f32[D]) -> Y { Y[b, i, d] = X[b, i, d] * W[d] }",
    );
    let refusal = sandbox.exits(2, "export scale.te --out out").1;
    assert_says(&refusal, &["a `const` argument cannot be open; pass `--dim D=SIZE`"]);

    sandbox.save("weights.npz", &[("W", &[2], &[10f32, 100.0])]);
    sandbox.exits(0, "export scale.te --inputs weights.npz --dim B=1 --out out");
    fs::write(sandbox.path("in.bin"), bytemuck::cast_slice(&[1f32, 2.0, 3.0, 4.0])).unwrap();
    let run = |line: &str| {
        Command::new("sh").args(["-c", line]).current_dir(&sandbox.0).output().unwrap()
    };
    let build = "cc -std=c11 -Wall -Wextra -Werror out/example.c out/libmodel.a -lpthread -lm";
    assert!(run(&format!("{build} && ./a.out 2 1 1 in.bin out.bin")).status.success());
    let expected: &[u8] = bytemuck::cast_slice(&[10f32, 200.0, 30.0, 400.0]);
    assert_eq!(fs::read(sandbox.path("out.bin")).unwrap(), expected);
    assert_says(&String::from_utf8_lossy(&run("./a.out").stderr), &["the size of N"]);
}

#[test]
fn threads_share_a_wavefront_round_by_round() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "paths.te",
        "def paths(A: f32[N], B: f32[M]) -> Y {
            D[i, j] = abs(A[i] - B[j]) + min(D[i - 1, j] ?? 0, D[i, j - 1] ?? 0)
            Y[] = D[N - 1, M - 1]
        }",
    );
    let steps = "wavefront; stagger i 64 8; fold; split i.1 8; vectorize i.1.1; parallel i.0";
    let steps = Vec::from_iter(steps.split("; ").map(|step| format!("D: {step}\n")));
    sandbox.write("bands.txt", &steps.concat());
    sandbox.exits(0, "export paths.te --dim N=500 --dim M=700 --schedule bands.txt --out out");
    let main = r#"
        int main(void) {
            static float a[500], b[700], row[701], y;
            for (int n = 0; n < 700; n++) a[n % 500] = n % 13, b[n] = n % 29;
            for (int i = 0; i < 500; i++) {
                for (int j = 0; j < 700; j++) {
                    float cost = a[i] < b[j] ? b[j] - a[i] : a[i] - b[j];
                    row[j + 1] = cost + (row[j] < row[j + 1] ? row[j] : row[j + 1]);
                }
            }
            model_t *session = model_create(3);
            assert(model_run(session, (const void *[]){a, b}, (void *[]){&y}) == MODEL_OK);
            assert(y == row[700] && y > 0);
            model_destroy(session);
        }
    "#;
    run_c(&sandbox, main, &[]);
}
