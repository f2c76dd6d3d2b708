//! What the verifiers and the interpreter refuse, and what the interpreter leaves uncomputed.

use std::sync::Arc;

use tunesmith_ir::interpret::{self, Error};
use tunesmith_ir::{
    Atom, DType, Data, Expr, Func, Graph, Index, Layout, Number, ReduceOp, Scalar, Tensor,
    TensorId, UnaryOp, Var, language,
};

/// Part of the expected error message, and a change that causes the error.
type Corruption<T> = (&'static str, fn(&mut T));

fn product() -> Func {
    let text = "def f(X: f32[3], W: const f32[2, 3]) -> Y { Y[i] = sum[k](W[i, k] * X[k]) }";
    language::parse(text).unwrap()
}

fn ones(shape: &[i64]) -> Tensor {
    let elements = shape.iter().product::<i64>() as usize;
    Tensor::new(shape.to_vec(), Data::F32(vec![1.0; elements].into())).unwrap()
}

fn set_term(func: &mut Func, term: Expr) {
    func.stages[0].body = Expr::Reduce(ReduceOp::Sum, vec![Var(1)], term.into());
}

fn read_x(func: &mut Func, subscript: impl Into<Index>) {
    set_term(func, Expr::read(TensorId(0), vec![subscript.into()]));
}

#[test]
fn the_verifier_finds_each_broken_function() {
    let cases: &[Corruption<Func>] = &[
        ("not an identifier", |f| f.tensors[0].name = "a.b".into()),
        ("used twice", |f| f.tensors[0].name = "W".into()),
        ("used twice", |f| f.stages[0].axes[1].name = "i".into()),
        ("has no elements", |f| f.tensors[0].shape[0] = 0.into()),
        ("are not [5]", |f| f.tensors[2].shape[0] = 5.into()),
        ("declared i32", |f| f.tensors[2].dtype = DType::I32),
        ("no stage defines it", |f| f.stages.clear()),
        ("it has a value", |f| f.stages.push(f.stages[0].clone())),
        ("no output", |f| f.outputs.clear()),
        ("is an argument", |f| f.outputs[0] = TensorId(0)),
        ("nothing binds `k`", |f| f.stages[0].body = Expr::float(1.0)),
        ("bound twice", |f| set_term(f, f.stages[0].body.clone())),
        ("outside its scope", |f| f.stages[0].body = Expr::Index(Var(1).into())),
        ("has no axis", |f| read_x(f, Var(7))),
        ("from 1 to 3", |f| read_x(f, Index::from(Var(1)) + 1)),
        ("divides by 0", |f| read_x(f, Atom::Div(Arc::new(Var(1).into()), 0))),
        ("exceed 2^48", |f| read_x(f, Index::from(Var(1)) * i64::MAX)),
        ("with 0 subscripts", |f| set_term(f, Expr::read(TensorId(0), vec![]))),
        ("a constant distance away", |f| set_term(f, Expr::read(TensorId(2), vec![0.into()]))),
        ("undeclared", |f| set_term(f, Expr::read(TensorId(9), vec![]))),
        ("f32 and i64", |f| set_term(f, Expr::float(1.0) + Expr::Index(0.into()))),
        ("leave its table", |f| set_term(f, Expr::Table([Scalar::F32(1.0)].into(), Var(1).into()))),
        ("nested more than", |f| {
            set_term(f, (0..300).fold(Expr::float(1.0), |x, _| Expr::unary(UnaryOp::Neg, x)));
        }),
    ];
    for (expected, corrupt) in cases {
        let mut func = product();
        corrupt(&mut func);
        let message = func.verify().expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

fn graph() -> Graph {
    Graph::from_func(product(), vec![ones(&[2, 3]).into()])
}

#[test]
fn a_function_makes_a_graph_of_one_node() {
    assert_eq!(graph().verify(), Ok(()));
    assert_eq!(graph().to_string(), "graph(X: f32[3]) -> Y {\n    Y: f32[2] = f(X, W)\n}\n");
}

#[test]
fn the_verifier_finds_each_broken_graph() {
    let cases: &[Corruption<Graph>] = &[
        ("`W` is read before", |g| g.values[1].data = None),
        ("its data is f32[6]", |g| g.values[1].data = Some(ones(&[6]).into())),
        ("unlike `X`", |g| g.values[0].dtype = DType::I32),
        ("not row-major", |g| g.values[2].layout = Layout::blocked(1, 0, 8)),
        ("defined twice", |g| g.nodes.push(g.nodes[0].clone())),
        ("no node computes", |g| g.nodes.clear()),
        ("listed twice", |g| g.outputs.push(g.inputs[0])),
        ("1 values stand for 2", |g| g.nodes[0].inputs.truncate(1)),
    ];
    for (expected, corrupt) in cases {
        let mut graph = graph();
        corrupt(&mut graph);
        let message = graph.verify().expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_interpreter_checks_what_it_is_given() {
    let (func, x, w) = (product(), ones(&[3]), ones(&[2, 3]));
    assert_eq!(interpret::run(&func, &[&x]), Err(Error::ArgumentCount { wanted: 2, given: 1 }));
    let swapped = interpret::run(&func, &[&w, &x]).unwrap_err();
    assert_eq!(swapped.to_string(), "`X` must be f32[3], but is f32[2, 3]");
    let beyond = interpret::evaluate_at(&func, &[&x, &w], 0, &[2]);
    assert_eq!(beyond, Err(Error::NoSuchElement { output: 0, position: 2 }));
}

#[test]
fn sampling_computes_each_needed_element_once_and_no_others() {
    // A stage has a trillion elements, and there are 2^1000 paths from `Y` to `T0`.
    let chain: String = (0..1000).map(|n| format!("T{}[i] = T{n}[i] + T{n}[i]\n", n + 1)).collect();
    let text =
        format!("def f() -> Y {{ T0[i < 1000000000000] = f32(i)\n{chain} Y[i] = T1000[i] }}");
    let sampled = interpret::evaluate_at(&language::parse(&text).unwrap(), &[], 0, &[3]);
    assert_eq!(sampled, Ok(vec![Number::Float(3.0 * 2f64.powi(1000))]));
}
