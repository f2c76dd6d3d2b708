//! Formulas with open dimensions compute what they compute with fixed ones, or are refused.

use std::collections::BTreeMap;

use tunesmith_ir::language::{Definition, Error};
use tunesmith_ir::{DType, Data, Func, Shape, SizeSymbol, Tensor, interpret};

fn definition(statements: &str) -> Definition {
    let text = format!("def f(X: f32[N], A: f32[M, N], I: i32[M]) -> Y {{ {statements} }}");
    Definition::parse(&text).unwrap()
}

/// The function in which `M` and `N` are symbols with these lower bounds.
fn open(definition: &Definition, [m, n]: [i64; 2]) -> Result<Func, Error> {
    let symbol = |number, least| SizeSymbol { least, ..SizeSymbol::new(number, 64) }.into();
    let dims = [("M".into(), symbol(0, m)), ("N".into(), symbol(1, n))];
    definition.instantiate_open(&dims.into())
}

fn run(func: &Func) -> Vec<Tensor> {
    let arguments = Vec::from_iter(func.arguments().map(|id| {
        let shape = &func.tensor(id).shape;
        let numbers = (0..shape.elements().typical() as i32).map(|at| at * 7 % 11 - 2);
        let data = match func.tensor(id).dtype {
            DType::I32 => Data::I32(numbers.collect()),
            _ => Data::F32(numbers.map(|number| number as f32).collect()),
        };
        Tensor::new(shape.typical(), data).unwrap()
    }));
    interpret::run(func, &Vec::from_iter(&arguments)).unwrap()
}

#[test]
fn a_formula_is_right_from_its_least_sizes_on() {
    for (statements, least) in [
        ("Y[i] = sum[k](A[i, k] * X[k]) / N", [1, 1]),
        ("Y[i < N - 2] = X[i] + X[i + 2]", [1, 3]),
        ("Y[i < (N + 1) / 2] = X[2*i] + X[2*i + 1] ?? 5", [1, 1]),
        ("Y[i < N / 2] = X[2*i + 1] * (N / 2)", [1, 2]),
        ("Y[r < M * N] = A[r / N, r % N]", [1, 1]),
        ("T[r < M * N] = A[r / N, r % N]\nY[i < M, j < N] = T[N*i + j] + T[i + j*M]", [1, 1]),
        ("Y[i < N] = X[N - 1 - i] + X[(i + 1) % N] + select(i < M, 1, 0)", [1, 1]),
        ("Y[i] = X[I[i]] ?? 9", [1, 1]),
        ("Y[i] = I[i] + N", [1, 1]),
        ("Y[i < min(M, N)] = A[i, i]", [1, 1]),
        ("Y[i < M - 4] = A[i + 4, 40]", [5, 41]),
    ] {
        let definition = definition(statements);
        let dims = |[m, n]: [i64; 2]| BTreeMap::from([("M".into(), m), ("N".into(), n)]);
        assert_eq!(definition.least_dims(&BTreeMap::new()), Some(dims(least)), "{statements}");
        for [m, n] in [[0, 0], [0, 1], [3, 0], [2, 6]] {
            let (call, mut func) =
                ([least[0] + m, least[1] + n], open(&definition, least).unwrap());
            func.map_sizes(&|symbol| call[symbol.number].into());
            let expected = run(&definition.instantiate(&dims(call)).unwrap());
            assert_eq!(run(&func), expected, "{statements} at {call:?}");
        }
    }
}

#[test]
fn what_holds_only_for_some_sizes_is_refused() {
    // Each of these is valid at the typical sizes, which are equal.
    for (statements, message) in [
        ("Y[i < M] = X[i]", "this read can leave `X`"),
        ("Y[i] = A[i, i]", "`i` runs over axes of $0 and $1 elements"),
        ("Y[i < N - M + 1] = X[0]", "an extent must be at least 1, but"),
        ("Y[i < N] = X[i / (N - M + 1)]", "an index divides only by a positive constant"),
    ] {
        let definition = definition(statements);
        let error = open(&definition, [1, 1]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(definition.least_dims(&BTreeMap::new()), None, "{statements}");
    }
    assert!(open(&definition("Y[i] = X[i]"), [1, 0]).is_err());
}

#[test]
fn a_fixed_dimension_can_bound_an_open_one() {
    let window = definition("Y[i < N - M + 1] = sum[r](X[i + r] * f32(I[r]))");
    let least = |width| window.least_dims(&BTreeMap::from([("M".into(), width)]));
    assert_eq!(least(5), Some(BTreeMap::from([("N".into(), 5)])));
    assert_eq!(least(65), None);
}
