//! Tests the values that `.te` sources compute, and the errors for invalid ones.

use std::collections::BTreeMap;

use tunesmith_ir::language::{self, Definition, Dim, Error};
use tunesmith_ir::{DType, Data, Func, Tensor, interpret};

const DOCS: &str = include_str!("../../../docs/language.md");

fn source(statements: &str) -> String {
    format!("def f(X: f32[N], A: f32[2, 3], I: i32[4], M: bool[4]) -> Y {{\n    {statements}\n}}\n")
}

fn instantiate(text: &str) -> Result<Func, Error> {
    Definition::parse(text)?.instantiate(&BTreeMap::from([("N".into(), 4)]))
}

fn run(statements: &str) -> Result<Data, interpret::Error> {
    let text = source(statements);
    let func = instantiate(&text).unwrap_or_else(|error| panic!("{}", error.render("f.te", &text)));
    let arguments = [
        Tensor::new(vec![4], Data::F32(vec![1.0, 2.0, 4.0, 8.0].into())).unwrap(),
        Tensor::new(vec![2, 3], Data::F32(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0].into())).unwrap(),
        Tensor::new(vec![4], Data::I32(vec![3, 0, 2, 2])).unwrap(),
        Tensor::new(vec![4], Data::Bool(vec![true, false, false, true])).unwrap(),
    ];
    let evaluate = |func: &Func| interpret::run(func, &arguments.each_ref());
    assert_eq!(evaluate(&language::parse(&func.to_string()).unwrap()), evaluate(&func), "{func}");
    Ok(evaluate(&func)?.remove(0).into_data())
}

#[test]
fn float_statements_have_these_values() {
    let cases: &[(&str, &[f32])] = &[
        ("Y[i < 3] = X[i]", &[1.0, 2.0, 4.0]),
        ("Y[i < (N + 1) / 2] = X[N - 1 - 2*i]", &[8.0, 2.0]),
        ("Y[i < 4] = X[i - 1] ?? -1 * 3", &[-3.0, 3.0, 6.0, 12.0]),
        ("Y[i < 4] = X[(i - 1) / 2] ?? 9 + X[(i - 1) % N]", &[17.0, 2.0, 3.0, 6.0]),
        ("Y[i < 4] = X[min(i + 2, 3)]", &[4.0, 8.0, 8.0, 8.0]),
        ("Y[j, i] = A[i, j]", &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
        ("Y[] = sum[i, j](A[i, j]) - prod[i](X[i])", &[-43.0]),
        ("Y[] = min[i](max[j](A[i, j]))", &[3.0]),
        ("Y[i < 4] = max[j](select(j < i, X[j], -inf))", &[f32::NEG_INFINITY, 1.0, 2.0, 4.0]),
        ("Y[] = 1 - 2 - 3 * 4 / 8 + -.5e1", &[-7.5]),
        ("Y[i] = X[i] * (1 / N) + i / 2", &[0.25, 1.0, 2.0, 3.5]),
        ("Y[i] = X[i] * (i % 2) + f32(i / 2)", &[0.0, 2.0, 1.0, 9.0]),
        ("Y[i < 2] = 1 / (i + 1)", &[1.0, 0.5]),
        ("Y[i < 4] = select(i / 2 == 1 || i >= 1 && false, 1, 0)", &[0.0, 0.0, 1.0, 1.0]),
        ("Y[i] = X[I[i]]", &[8.0, 1.0, 4.0, 4.0]),
        ("Y[i] = X[I[I[i]]]", &[4.0, 8.0, 4.0, 4.0]),
        ("Y[i] = A[1, I[i] - 1] ?? 7", &[6.0, 7.0, 5.0, 5.0]),
        ("Y[i] = A[I[i], I[i]] ?? 7", &[7.0, 1.0, 7.0, 7.0]),
        ("Y[i] = lookup[p < 4](I[i], X[3 - p] + p)", &[4.0, 8.0, 4.0, 4.0]),
        ("Y[N] = X[N] + N", &[1.0, 3.0, 6.0, 11.0]),
        ("S[] = X[3]; max[i] = X[i]\nY[] = max[i](max[i]) +\n S[] # sixteen", &[16.0]),
        ("Y[] = sqrt(N) + pow(2, 3) + abs(-1) + sigmoid(0) + log(exp(2))", &[13.5]),
        ("Y[i] = floor(-X[i] / 3) + round(i + 0.5) + sin(0) + cos(0)", &[0.0, 2.0, 1.0, 2.0]),
        ("Y[i < 4] = f32(quotient(-7, i - 1))", &[7.0, 0.0, -7.0, -3.0]),
        ("Y[i < 2] = select(i == 0, erf(0.5), tanh(0.5))", &[0.520_499_9, 0.462_117_17]),
    ];
    for (statements, expected) in cases {
        assert_eq!(run(statements), Ok(Data::F32(expected.to_vec().into())), "{statements}");
    }
}

#[test]
fn integer_and_bool_statements_have_these_values() {
    let cases = [
        ("Y[i] = I[i] * 2 + i", Data::I32(vec![6, 1, 6, 7])),
        ("Y[i] = I[i] + select(M[i], 1, 0)", Data::I32(vec![4, 0, 2, 3])),
        ("Y[] = I[0] + 2147483647", Data::I32(vec![i32::MIN + 2])),
        ("Y[i] = i32(X[i] * -0.7)", Data::I32(vec![0, -1, -2, -5])),
        ("Y[i < 4] = i * i - i / 2", Data::I64(vec![0, 1, 3, 8])),
        ("Y[] = i64(9007199254740993) + i64(I[0])", Data::I64(vec![9_007_199_254_740_996])),
        ("Y[] = max[i](i64(-9223372036854775808) + i64(I[i]))", Data::I64(vec![i64::MIN + 3])),
        ("Y[i] = !M[i + 1] ?? true && bool(I[i])", Data::Bool(vec![true, false, false, false])),
        ("Y[i] = M[i] == (X[i] > 2)", Data::Bool(vec![false, true, false, true])),
        ("Y[] = max(nan, 1) == 1 || min(1, nan) == 1 || nan <= inf", Data::Bool(vec![false])),
    ];
    for (statements, expected) in cases {
        assert_eq!(run(statements), Ok(expected), "{statements}");
    }
}

#[test]
fn a_lookup_out_of_range_fails_even_where_it_is_not_selected() {
    let expected = interpret::Error::Lookup { tensor: "Y".into(), value: 3, extent: 3 };
    assert_eq!(run("Y[i] = select(I[i] < 3, A[0, I[i]], 0)"), Err(expected));
}

#[test]
fn mistakes_in_statements_are_explained() {
    let cases = [
        ("Y[i] = x[i]", "there is no tensor `x`; did you mean `X`?"),
        ("Y[row] = X[row] + rwo", "did you mean `row`?"),
        ("Y[i] = sigmiod(X[i])", "did you mean `sigmoid`?"),
        ("Y[i] = A[i, k]", "`sum[k](..)`"),
        ("Y[i] = A[i]", "`A` takes 2 subscripts, not 1"),
        ("Y[i] = X[i] + X", "`X` is a tensor"),
        ("Y[i] = X[i] + X[i + 1]", "`X[i + 1] ?? 0`"),
        ("Y[i < 5] = X[i]", "this read can leave `X`"),
        ("Y[i] = X[i] + A[0, i]", "`i` runs over axes of 4 and 3 elements"),
        ("Y[i] = X[2*i]", "the extent of `i` is unknown"),
        ("Y[i < N - 4] = 1", "at least 1, not 0"),
        ("Y[i < 4, j < i] = X[j]", "only a reduction's extent can depend on an index"),
        ("Y[i < 4] = sum[j < i + 2](X[j])", "can leave `X`"),
        ("Y[i] = X[i] + Y[i]", "an element reads itself"),
        (
            "Y[i] = X[i] + Y[i - 1] ?? 0 + Y[i + 1] ?? 0",
            "along `i` it reads both earlier and later",
        ),
        ("Y[i] = X[i] + sum[j < i](Y[j])", "a constant distance away"),
        ("Y[i] = X[i] + Y[i - 1]", "can leave `Y`"),
        ("Y[i] = tan(X[i])", "write `sin(x) / cos(x)`"),
        ("Y[] = argmax[i, j](A[i, j])", "exactly one index"),
        ("Y[i] = X[i] + sum[i](X[i])", "`i` is already an index"),
        ("Y[i + 1] = X[i]", "expected a new index"),
        ("Y[i < 2, j < 2] = X[i * j]", "only by a constant"),
        ("Y[i < 2] = X[i / 0]", "positive constant"),
        ("Y[i < 2] = X[i % -2]", "positive constant"),
        ("Y[i] = X[X[i]]", "must be an integer, not f32"),
        ("Y[i] = X[i] % 2", "expected an index or a whole number"),
        ("Y[i] = X[i] * I[i]", "convert it with `f32(I[i])`"),
        ("Y[i] = I[i] / 2", "convert it with `f32(I[i])`"),
        ("Y[i] = select(X[i], 1, 0)", "`X[i] != 0`"),
        ("Y[] = sum[i](M[i])", "`sum` takes numbers"),
        ("Y[i] = M[i] < M[i]", "`<` takes numbers"),
        ("Y[i] = I[i] + 3000000000", "out of the range of i32"),
        ("Y[] = 1e39", "out of the range of f32"),
        ("Y[i < 4] = I[i - 1] ?? 0.5", "expected i32"),
        ("Y[i < 4] = X[i - 1] ?? X[0]", "a fill must be a literal"),
        ("Y[i] = (X[i] + 1) ?? 0", "must directly follow a read"),
        ("Y[i] = 0 < X[i] < 1", "do not chain"),
        ("Y[i] = max(X[i])", "`max` takes 2 arguments, not 1"),
        ("Y[] = sum[i] X[i]", "put the term in brackets"),
        ("Y[] = mean[i](X[i])", "there is no reduction `mean`"),
        ("Y[i] = X[i] ^ 2", "`pow(a, b)`"),
        ("Y[i] += X[i]", "`= sum[k](..)`"),
        ("Y[i < 2] = X[2i]", "`2i` is not a number"),
        ("Y[i] = X[i] × 2", "unexpected character `×`"),
        ("Y[i] = X[i] X[i]", "expected an operator"),
        ("Y[i] = exp(X[i]", "expected `,` or `)`, found `}`"),
        ("T[i] = Y[i]; Y[i] = X[i]", "`Y` is not defined yet"),
        ("X[i] = I[i]", "`X` is already defined"),
        ("Z[i] = X[i]", "no statement defines the output `Y`"),
        ("Y[i < 99999999999999999999] = 1", "too large for an index"),
        ("Y[i < 4] = X[4000000000 * 4000000000 * i] ?? 0", "too large for an index"),
        ("Y[i < 4000000000, j < 4000000000] = 1", "more than 2^48 elements"),
        ("Y[] = sum[i < 4000000000, j < 4000000000](1)", "more than 2^48 terms"),
    ];
    for (statements, expected) in cases {
        let message = instantiate(&source(statements)).expect_err(statements).to_string();
        assert!(message.contains(expected), "{statements}: {message}");
    }
}

#[test]
fn mistakes_in_signatures_are_explained() {
    let cases = [
        ("", "expected `def`"),
        ("def f(X: f32[B]) -> Y { Y[i] = X[i] }", "`--dim B=..`"),
        ("def f(X: f32[0]) -> Y { Y[i] = X[i] }", "a size must be"),
        ("def f(X: f8[2]) -> Y { Y[i] = X[i] }", "found `f8`"),
        ("def f(X: f32) -> Y { Y[] = X[] }", "a scalar is `f32[]`"),
        ("def f(X: f32[], X: f32[]) -> Y { Y[] = X[] }", "`X` is already defined"),
        ("def f(X: f32[]) -> X { }", "is an argument"),
        ("def f() -> Y, Y { Y[] = 1 }", "an output twice"),
        ("def f() -> Y { Y[] = 1", "the source ends"),
        ("def f() -> Y { Y[] = 1 } def", "one `def`"),
    ];
    for (text, expected) in cases {
        let rendered = language::parse(text).expect_err(text).render("op.te", text);
        assert!(rendered.contains(expected) && rendered.contains("op.te"), "{rendered}");
    }
}

#[test]
fn parameters_are_known_before_their_dimensions() {
    let definition = Definition::parse("def f(W: const i64[N, 3]) -> Y { Y[] = N }").unwrap();
    let [parameter] = definition.parameters() else { panic!() };
    assert_eq!((parameter.name.as_str(), parameter.dtype), ("W", DType::I64));
    assert!(parameter.constant);
    assert_eq!(parameter.shape, [Dim::Named("N".into()), Dim::Fixed(3)]);
    for size in [0, -1, i64::MAX] {
        assert!(definition.instantiate(&BTreeMap::from([("N".into(), size)])).is_err());
    }
}

#[test]
fn an_error_looks_as_in_the_docs_whatever_the_encoding() {
    let plain = "# Größe\ndef blur(X: f32[8]) -> Y {\n    Y[i] = X[i] + X[i + 1]\n}\n";
    for text in [plain.to_owned(), format!("\u{feff}{}", plain.replace('\n', "\r\n"))] {
        let rendered = language::parse(&text).unwrap_err().render("blur.te", &text);
        assert!(DOCS.contains(&rendered), "\n{rendered}");
        assert!(language::parse(&text.replace("1]", "1] ?? 0")).is_ok());
    }
}

#[test]
fn deep_and_long_sources_are_refused_without_overflowing_the_stack() {
    let nested = |open: &str, close: &str, n| format!("{}0{}", open.repeat(n), close.repeat(n));
    let wide_fill = format!("{})", "+1".repeat(200));
    let bodies = [
        nested("(", ")", 100_000),
        nested("-", "", 100_000),
        nested("", "+1", 100_000),
        nested("I[", "]", 100_000),
        nested("X[9] ?? ", "", 100_000),
        nested("sum[i < ", "](1)", 50_000),
        nested("X[9] ?? (", &wide_fill, 120),
        nested("I[", "] ?? 0", 100),
        nested("", " ", 2 << 20),
    ];
    for body in bodies {
        let text = source(&format!("Y[] = {body}"));
        assert!(instantiate(&text).is_err(), "{}", &body[..40]);
    }
    assert_eq!(
        run(&format!("Y[] = {}", nested("abs(", ")", 250))),
        Ok(Data::F32(vec![0.0].into()))
    );
    assert_eq!(run(&format!("Y[] = {}", nested("I[", "]", 250))), Ok(Data::I32(vec![2])));
}

fn examples() -> Vec<&'static str> {
    DOCS.split("```te\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn the_examples_in_the_docs_are_valid() {
    assert!(examples().len() >= 5);
    for text in examples() {
        instantiate(text).unwrap_or_else(|error| panic!("{}", error.render("docs", text)));
    }
}

#[test]
fn damaged_sources_are_accepted_or_explained() {
    let fragments: Vec<&str> =
        "[ ] ( ) , < ?? - / % * N i 0 é \r 281474976710655 inf sum X[ #".split(' ').collect();
    let (mut rng, examples) = (fastrand::Rng::with_seed(1), examples());
    for _ in 0..20_000 {
        let mut text = examples[rng.usize(..examples.len())].to_owned();
        for _ in 0..rng.u8(1..3) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..3));
            text.replace_range(start..end, fragments[rng.usize(..fragments.len())]);
        }
        match instantiate(&text) {
            Ok(mut func) => {
                func.fuse_stages();
                assert_eq!(func.verify(), Ok(()), "{text}");
            }
            Err(error) => assert!(error.render("op.te", &text).contains("op.te:"), "{text}"),
        }
    }
}

#[test]
fn a_printed_let_reads_back_but_is_not_in_the_language() {
    let text =
        "def f(X: f32[4]) -> Y {\n    Y[] = let(it = sum[r < 4](X[r]), sigmoid(it) * it)\n}\n";
    assert_eq!(language::parse(text).unwrap().to_string(), text);
    assert!(Definition::parse(text).is_err());
    assert!(language::parse(&text.replace("sigmoid(it)", "sum[s < 4](it)")).is_err());
}
