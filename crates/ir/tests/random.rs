//! On random formulas, printing and every rewrite keep the interpreter's results.

#[path = "../../tunesmith/tests/properties/formulas/mod.rs"]
mod formulas;

use fastrand::Rng;
use tunesmith_ir::interpret::{evaluate_all, evaluate_at};
use tunesmith_ir::{Expr, Func, InlineError, Number, Tensor, TensorId, Var, language};

const FORMULAS: u64 = 400;

struct Case {
    func: Func,
    arguments: Vec<Tensor>,
    expected: Vec<Vec<Number>>,
}

impl Case {
    fn arguments(&self) -> Vec<&Tensor> {
        self.arguments.iter().collect()
    }

    fn check(&self, changed: &Func) {
        let shown = format!("{}became\n{changed}", self.func);
        let outputs = evaluate_all(changed, &self.arguments());
        let outputs = outputs.unwrap_or_else(|error| panic!("{error}\n{shown}"));
        assert!(same(&outputs.concat(), &self.expected.concat()), "{shown}");
    }
}

fn same(a: &[Number], b: &[Number]) -> bool {
    let same = |pair: (&Number, &Number)| match pair {
        (Number::Float(a), Number::Float(b)) => {
            (a - b).abs() <= 1e-12 * b.abs() || (a.is_nan() && b.is_nan())
        }
        (a, b) => a == b,
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}

fn cases() -> impl Iterator<Item = Case> {
    (0..FORMULAS).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let text = match seed % 4 {
            0 => formulas::random_narrow_formula(&mut rng),
            _ => formulas::random_formula(&mut rng),
        };
        let func = language::parse(&text).unwrap_or_else(|e| panic!("{}", e.render("f.te", &text)));
        let arguments = formulas::random_arguments(&func, &mut rng);
        let expected = evaluate_all(&func, &arguments.iter().collect::<Vec<_>>()).unwrap();
        Case { func, arguments, expected }
    })
}

fn reparsed(func: &Func) -> Func {
    let text = func.to_string();
    language::parse(&text).unwrap_or_else(|error| panic!("{}", error.render("printed.te", &text)))
}

fn assert_normalized(func: &Func) {
    for stage in &func.stages {
        let mut reductions = 0;
        stage.body.visit(&mut |node| {
            reductions += usize::from(matches!(node, Expr::Reduce(..)));
            assert!(!matches!(node, Expr::Lookup(..)) || node.reduction().is_none(), "{func}");
        });
        assert!(reductions <= 1, "{func}");
        let Some((_, _, term)) = stage.body.reduction() else { continue };
        for (axis, &extent) in func.tensor(stage.output).shape.iter().enumerate() {
            let mut used = extent == 1;
            term.visit(&mut |node| used |= node.indices().iter().any(|i| i.uses(Var(axis))));
            assert!(used, "{func}");
        }
    }
}

#[test]
fn printed_functions_parse_back() {
    cases().for_each(|case| case.check(&reparsed(&case.func)));
}

#[test]
fn normalizing_and_fusing_keep_results() {
    for case in cases() {
        for rewrite in [Func::normalize, Func::fuse_stages] {
            let mut func = case.func.clone();
            rewrite(&mut func);
            assert_normalized(&func);
            func.stages.iter_mut().for_each(|stage| stage.order(&func.tensors));
            func.canonicalize();
            case.check(&func);
        }
    }
}

#[test]
fn inlining_keeps_results() {
    let mut inlined = 0;
    for case in cases() {
        for tensor in (0..case.func.tensors.len()).map(TensorId) {
            let mut func = case.func.clone();
            match func.inline(tensor) {
                Ok(()) if func.flops() < 1e6 => {
                    inlined += 1;
                    case.check(&func);
                    case.check(&reparsed(&func));
                }
                Ok(()) => func.verify().unwrap(),
                Err(InlineError::TooLarge(name)) => panic!("{name} in {func}"),
                Err(_) => assert_eq!(func, case.func),
            }
        }
    }
    assert!(inlined > FORMULAS / 4);
}

#[test]
fn sampled_elements_equal_the_full_result() {
    for case in cases() {
        for (output, all) in case.expected.iter().enumerate() {
            let positions = [all.len() - 1, 0, all.len() / 2];
            let sampled = evaluate_at(&case.func, &case.arguments(), output, &positions).unwrap();
            assert!(same(&sampled, &positions.map(|position| all[position])), "{}", case.func);
        }
    }
}
