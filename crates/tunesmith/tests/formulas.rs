//! The builder and einsum reach the expressions that the `.te` language does.

use tunesmith::DType::{Bool, F32, I32};
use tunesmith::formula::*;
use tunesmith::{Model, Options, Result, Session, Stage, Tensor, Tensors, show};

fn options() -> Options {
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(1));
    options
}

fn expression(model: Model, options: &Options) -> String {
    show(model, options, Stage::Expr, None).unwrap()
}

#[track_caller]
fn assert_refused(model: Result<Model>, words: &str) {
    let error = model.and_then(|model| show(model, &options(), Stage::Expr, None)).unwrap_err();
    assert!(error.is_refusal() && error.to_string().contains(words), "{error}");
}

#[test]
fn a_built_convolution_is_the_written_one() {
    let written = "def conv(X: f32[N, 4, 9], W: const f32[8, 4, 3]) -> Y, S {
        Y[n, k, h < (N + 7) / 2] = max(sum[c, r](X[n, c, 2*h + r - 1] ?? 0 * W[k, c, r]), 0)
        S[] = max[n, k, h](Y[n, k, h])
    }";
    let mut f = Formula::new("conv");
    let batch = f.dim("N");
    let (x, w) = (f.input("X", F32, (batch, 4, 9)), f.constant("W", F32, [8, 4, 3]));
    let [n, k, c, r] = ["n", "k", "c", "r"].map(|name| f.index(name));
    let h = f.index_below("h", (batch + 7) / 2);
    let term = x.at_or((n, c, 2 * h + r - 1), 0) * w.at([k, c, r]);
    let y = f.define("Y", [n, k, h], max(sum([c, r], term), 0));
    let s = f.define("S", [], max_over([n, k, h], y.at([n, k, h])));

    let mut options = options();
    options.dims.insert("N".into(), 3);
    let written = expression(Model::from_formula(written).unwrap(), &options);
    assert_eq!(expression(f.build([y, s]).unwrap(), &options), written);
}

#[test]
fn built_values_group_as_they_do_in_rust() {
    type Body = fn([Array; 3], Index) -> Value;
    let cases: &[(&str, Body)] = &[
        ("X[i] - (X[0] - X[1]) - 2", |[x, ..], i| x.at([i]) - (x.at([0]) - x.at([1])) - 2),
        ("(X[i] + 1) / (X[0] * 2)", |[x, ..], i| (x.at([i]) + 1) / (x.at([0]) * 2)),
        ("-(X[i] + 1e-7) * -(-2.5)", |[x, ..], i| -(x.at([i]) + 1e-7) * -Value::from(-2.5)),
        ("X[i] + X[i + 1] ?? -inf", |[x, ..], i| x.at([i]) + x.at_or([i + 1], f32::NEG_INFINITY)),
        ("X[i] * nan + X[(i + 1) % 4]", |[x, ..], i| x.at([i]) * f32::NAN + x.at([(i + 1) % 4])),
        ("X[I[i]] + f32(I[i])", |[x, n, _], i| x.at([n.at([i])]) + cast(F32, n.at([i]))),
        ("!(M[i] || i < 2) && M[0]", |[.., m], i| !(m.at([i]) | lt(i, 2)) & m.at([0])),
        ("(X[i] > 0) != (i >= 1)", |[x, ..], i| ne(gt(x.at([i]), 0), ge(i, 1))),
        ("select(i <= 1, exp(X[i]), pow(X[i], 3))", |[x, ..], i| {
            select(le(i, 1), exp(x.at([i])), pow(x.at([i]), 3))
        }),
    ];
    for (text, body) in cases {
        let mut f = Formula::new("f");
        let arguments = [("X", F32), ("I", I32), ("M", Bool)];
        let arguments = arguments.map(|(name, dtype)| f.input(name, dtype, [4]));
        let i = f.index_below("i", 4);
        let y = f.define("Y", [i], body(arguments, i));
        let written =
            format!("def f(X: f32[4], I: i32[4], M: bool[4]) -> Y {{ Y[i < 4] = {text} }}");
        let written = expression(Model::from_formula(&written).unwrap(), &options());
        assert_eq!(expression(f.build([y]).unwrap(), &options()), written, "{text}");
    }
}

#[test]
fn a_builders_mistakes_are_refused() {
    let copy = |name: &str, index: &str, subscript: fn(Index) -> Value| {
        let mut f = Formula::new("f");
        let (x, i) = (f.input(name, F32, [4]), f.index_below(index, 4));
        let y = f.define("Y", [i], x.at([subscript(i)]));
        f.build([y])
    };
    assert_refused(copy("X] + Y[", "i", Value::from), "is not a name");
    assert_refused(copy("", "i", Value::from), "is not a name");
    assert_refused(copy("X", "inf", Value::from), "is a literal");
    assert_refused(copy("X", "i", |i| i + 1), "can leave `X`");
    assert_refused(copy("X", "i", |_| Formula::new("g").index("i").into()), "another formula's");
    assert_refused(copy("X", "i", |i| (0..2000).fold(i.into(), |deep, _| abs(deep))), "formula");
    assert_refused(Formula::new("f").build([]), "no output");
}

#[test]
fn an_einsum_is_the_written_contraction() {
    let written = "def einsum(X0: f32[2, 3, 4], X1: f32[2, 4, 5]) -> Y {
        Y[b, i, k] = sum[j](X0[b, i, j] * X1[b, j, k])
    }";
    let written = expression(Model::from_formula(written).unwrap(), &options());
    for equation in ["bij,bjk->bik", "...ij, ...jk -> ...ik", "...ij,...jk"] {
        let model = Model::from_einsum(equation, &[&[2, 3, 4], &[2, 4, 5]]).unwrap();
        assert_eq!(expression(model, &options()), written, "{equation}");
    }
}

/// Each operand holds 1, 2, 3 and so on.
#[track_caller]
fn assert_einsum(equation: &str, shapes: &[&[i64]], shape: &[i64], values: &[f32]) {
    let inputs = shapes.iter().enumerate().map(|(number, shape)| {
        let counting: Vec<_> = (1..=shape.iter().product::<i64>()).map(|n| n as f32).collect();
        (format!("X{number}"), Tensor::new(shape, counting).unwrap())
    });
    let session = Session::new(Model::from_einsum(equation, shapes).unwrap(), &options()).unwrap();
    let outputs = session.run(&inputs.collect::<Tensors>()).unwrap();
    assert_eq!(outputs["Y"], Tensor::new(shape, values.to_vec()).unwrap());
}

#[test]
fn einsum_follows_numpys_rules() {
    assert_einsum("ij,jk", &[&[2, 2], &[2, 2]], &[2, 2], &[7., 10., 15., 22.]);
    assert_einsum("ii", &[&[3, 3]], &[], &[15.]);
    assert_einsum("ii->i", &[&[3, 3]], &[3], &[1., 5., 9.]);
    assert_einsum("aB", &[&[2, 3]], &[3, 2], &[1., 4., 2., 5., 3., 6.]);
    assert_einsum("i,i,i->", &[&[3], &[3], &[3]], &[], &[36.]);
    assert_einsum(",i", &[&[], &[2]], &[2], &[1., 2.]);
    assert_einsum("...,...", &[&[2, 1], &[3]], &[2, 3], &[1., 2., 3., 2., 4., 6.]);
    assert_einsum("ij,ij->i", &[&[2, 1], &[2, 3]], &[2], &[6., 30.]);
    assert_einsum("i...->...", &[&[2, 3]], &[3], &[5., 7., 9.]);
}

#[test]
fn an_einsum_that_makes_no_sense_is_refused() {
    let cases: &[(&str, &[&[i64]], &str)] = &[
        ("ij,jk", &[&[2, 3]], "operands (2) and of shapes (1)"),
        ("ij,jk", &[&[2, 3], &[4, 5]], "operand 1: `j` has the size 4, but 3"),
        ("ij", &[&[2]], "does not fit the shape [2]"),
        ("ii", &[&[2, 3]], "sides of 2 and 3"),
        ("i->j", &[&[2]], "`j` is in no operand"),
        ("i->ii", &[&[2]], "appears twice"),
        ("...i->i", &[&[2, 3]], "needs `...`"),
        ("..i", &[&[2]], "one `...`"),
        ("é", &[&[2]], "not a letter"),
        ("i", &[&[0]], "no elements"),
        ("ij", &[&[i64::MAX, i64::MAX]], "einsum `ij`"),
    ];
    for (equation, shapes, words) in cases {
        assert_refused(Model::from_einsum(equation, shapes), words);
    }
}

/// Bodies of about 250 levels, in each way that the language can nest.
fn deepest_bodies() -> Vec<String> {
    let nest = |depth: usize, core: &str, wrap: &dyn Fn(String) -> String| {
        (0..depth).fold(core.to_owned(), |inner, _| wrap(inner))
    };
    vec![
        nest(250, "A[i]", &|x| format!("{x} + A[i]")),
        nest(125, "A[i]", &|x| format!("A[i] - ({x})")),
        nest(250, "A[i]", &|x| format!("max({x}, A[i])")),
        nest(250, "A[i]", &|x| format!("select(A[i] < 0, A[i], {x})")),
        format!("A[{}]", nest(250, "i", &|x| format!("I[{x}]"))),
        format!("A[{}] + 0 * A[i]", nest(250, "i", &|x| format!("min({x}, 3)"))),
    ]
}

#[test]
fn the_deepest_formulas_need_no_more_than_a_small_stack() {
    let work = || {
        let a = Tensor::new(&[4], vec![1f32, 2.0, 3.0, 4.0]).unwrap();
        let indices = Tensor::new(&[4], vec![0, 1, 2, 3]).unwrap();
        let inputs = Tensors::from([("A".into(), a), ("I".into(), indices)]);
        let last = |model: Model| {
            assert!(format!("{model:?}").len() > 1000);
            let mut sized = options();
            sized.dims.insert("N".into(), 4);
            tunesmith::show(model.clone(), &sized, tunesmith::Stage::Loops, None).unwrap();
            // With an open size, it is the call that compiles.
            let outputs = Session::new(model, &options()).unwrap().run(&inputs).unwrap();
            outputs["Y"].elements::<f32>().unwrap()[3]
        };
        let written = deepest_bodies().into_iter().map(|body| {
            let text = format!("def f(A: f32[N], I: i32[N]) -> Y {{ Y[i < N] = {body} }}");
            last(Model::from_formula(&text).unwrap())
        });
        assert_eq!(Vec::from_iter(written), [1004.0, 0.0, 4.0, 4.0, 4.0, 4.0]);

        let mut f = Formula::new("built");
        let size = f.dim("N");
        let (a, _, i) = (f.input("A", F32, [size]), f.input("I", I32, [size]), f.index("i"));
        let y = f.define("Y", [i], (0..250).fold(a.at([i]), |total, _| total + a.at([i])));
        assert_eq!(last(f.build([y]).unwrap()), 1004.0);
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(work).unwrap().join().unwrap();
}
