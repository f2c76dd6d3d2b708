//! Tests of operators against values worked out from its specification.

use super::*;
use crate::expand::Composite;
use crate::ops::{MICROSOFT, MICROSOFT_OPERATORS, OPERATORS, Operator, OperatorForm};

#[test]
fn conv_pads_strides_and_adds_its_bias() {
    let attributes = [ints("pads", &[1, 0, 0, 1]), ints("strides", &[2, 2])];
    let model = case(11).counting(&[1, 1, 3, 3]).weight("w", &[1, 1, 2, 2], &[1., 2., 3., 4.]);
    let model = model.weight("b", &[1], &[100.]).node("y = Conv x w b", &attributes);
    model.gives(&[1, 1, 2, 2], &[111., 109., 167., 133.]);
}

#[test]
fn conv_has_groups_and_dilations() {
    let filters = [1., 0., 0., 1., 1., 1., 1., -1.];
    let model = case(22).counting(&[1, 2, 3]).weight("w", &[4, 1, 2], &filters);
    let model = model.node("y = Conv x w", &[int("group", 2), ints("dilations", &[2])]);
    model.gives(&[1, 4, 1], &[1., 3., 10., -2.]);
}

#[test]
fn conv_transpose_spreads_each_input_over_a_window() {
    let spread = |attributes: &[AttributeProto]| {
        let model = case(11).counting(&[1, 1, 3]).weight("w", &[1, 1, 3], &[1., 10., 100.]);
        model.node("y = ConvTranspose x w", &[attributes, &[ints("strides", &[2])]].concat())
    };
    spread(&[]).gives(&[1, 1, 7], &[1., 10., 102., 20., 203., 30., 300.]);
    spread(&[ints("pads", &[2, 1])]).gives(&[1, 1, 4], &[102., 20., 203., 30.]);
    spread(&[ints("pads", &[5, 0]), ints("output_padding", &[1])])
        .gives(&[1, 1, 3], &[30., 300., 0.]);
    spread(&[text("auto_pad", "SAME_UPPER")]).gives(&[1, 1, 6], &[1., 10., 102., 20., 203., 30.]);
    spread(&[ints("output_shape", &[6])]).gives(&[1, 1, 6], &[10., 102., 20., 203., 30., 300.]);
    spread(&[ints("pads", &[4, 3])]).is_refused("leave nothing of axis 2");
    spread(&[ints("output_shape", &[-1])]).is_refused("`output_shape`");
    let formula = spread(&[ints("pads", &[1, 1])]).import().unwrap().nodes[0].func.to_string();
    assert!(formula.contains("(select(") && formula.contains(") % 2 == 0, "), "{formula}");
}

#[test]
fn conv_transpose_has_groups_and_a_bias() {
    let model = case(22).counting(&[1, 2, 1]).weight("w", &[2, 2, 1], &[1., 2., 3., 4.]);
    let model = model.weight("b", &[4], &[10., 20., 30., 40.]);
    model
        .node("y = ConvTranspose x w b", &[int("group", 2)])
        .gives(&[1, 4, 1], &[11., 22., 36., 48.]);
}

#[test]
fn auto_pad_puts_the_odd_element_on_the_named_side() {
    let conv = |mode| {
        let model = case(13).counting(&[1, 1, 3]).weight("w", &[1, 1, 2], &[10., 1.]);
        model.node("y = Conv x w", &[text("auto_pad", mode)])
    };
    conv("SAME_UPPER").gives(&[1, 1, 3], &[12., 23., 30.]);
    conv("SAME_LOWER").gives(&[1, 1, 3], &[1., 12., 23.]);
    conv("VALID").gives(&[1, 1, 2], &[12., 23.]);
    conv("SAME").is_refused("Conv node `y`: attribute `auto_pad` has the unknown value `SAME`");
    assert_eq!(conv("VALID").import().unwrap().nodes[0].func.stages[0].body.reads()[0].fill, None);
}

#[test]
fn windows_that_make_no_sense_are_refused() {
    let conv = |attribute| {
        let model = case(13).counting(&[1, 1, 3]).weight("w", &[1, 1, 2], &[1., 1.]);
        model.node("y = Conv x w", &[attribute])
    };
    conv(ints("strides", &[0])).is_refused("`strides` is [0]");
    conv(ints("pads", &[1])).is_refused("must be 2 numbers");
    conv(ints("dilations", &[i64::MAX])).is_refused("`dilations`");
    conv(ints("dilations", &[3])).is_refused("does not fit axis 2");
    conv(ints("kernel_shape", &[3])).is_refused("but W has [2]");
    conv(int("group", 0)).is_refused("`group` = 0");
    conv(int("strides", 1)).is_refused("`strides` must have type Ints");
}

fn pool(op: &str, values: &[f32], window: [i64; 4], flags: &[&str]) -> Case {
    let [kernel, stride, before, after] = window;
    let mut attributes = vec![ints("kernel_shape", &[kernel]), ints("strides", &[stride])];
    attributes.push(ints("pads", &[before, after]));
    attributes.extend(flags.iter().map(|flag| int(flag, 1)));
    let model = case(19).input("x", &[1, 1, values.len() as i64], values);
    model.node(&format!("y = {op} x"), &attributes)
}

#[test]
fn max_pool_ignores_padding() {
    let x = [-1., -2., -3., -4., -5.];
    pool("MaxPool", &x, [2, 2, 0, 0], &[]).gives(&[1, 1, 2], &[-1., -3.]);
    pool("MaxPool", &x, [2, 2, 0, 0], &["ceil_mode"]).gives(&[1, 1, 3], &[-1., -3., -5.]);
    // A fourth window would start in the padding.
    pool("MaxPool", &x, [2, 2, 1, 1], &["ceil_mode"]).gives(&[1, 1, 3], &[-1., -2., -4.]);
}

#[test]
fn average_pool_counts_padding_on_request_but_never_the_overhang() {
    let average = |flags| pool("AveragePool", &[3., 9., 6., 12.], [3, 2, 1, 1], flags);
    average(&[]).gives(&[1, 1, 2], &[6., 9.]);
    average(&["count_include_pad"]).gives(&[1, 1, 2], &[4., 9.]);
    average(&["ceil_mode"]).gives(&[1, 1, 3], &[6., 9., 12.]);
    average(&["ceil_mode", "count_include_pad"]).gives(&[1, 1, 3], &[4., 9., 6.]);
}

#[test]
fn batch_norm_is_a_scale_and_a_shift() {
    let norm = |opset, attribute| {
        let model = case(opset).counting(&[1, 2, 2]).weight("g", &[2], &[4., 3.]);
        let model = model.weight("b", &[2], &[10., 20.]).weight("m", &[2], &[1., 2.]);
        model.weight("v", &[2], &[3., 8.]).node("y = BatchNormalization x g b m v", &[attribute])
    };
    norm(15, float("epsilon", 1.)).gives(&[1, 2, 2], &[10., 12., 21., 22.]);
    let training = norm(15, int("training_mode", 1));
    let training = training.edit(|graph| graph.node[0].attribute.push(float("epsilon", 0.)));
    training.gives(&[1, 2, 2], &[6., 14., 17., 23.]);
}

#[test]
fn means_take_their_axes_as_their_opset_says() {
    let x = |opset| case(opset).counting(&[1, 2, 2]).integers("a", &[1], &[-2]);
    x(13).node("y = ReduceMean x", &[ints("axes", &[1])]).gives(&[1, 1, 2], &[2., 3.]);
    x(18).node("y = ReduceMean x a", &[int("keepdims", 0)]).gives(&[1, 2], &[2., 3.]);
    x(18).node("y = ReduceMean x", &[int("keepdims", 0)]).gives(&[], &[2.5]);
    let untouched = x(18).node("y = ReduceMean x", &[int("noop_with_empty_axes", 1)]);
    untouched.gives(&[1, 2, 2], &[1., 2., 3., 4.]);
    x(7).node("y = GlobalAveragePool x", &[]).gives(&[1, 2, 1], &[1.5, 3.5]);
    let stale = x(18).node("y = ReduceMean x", &[ints("axes", &[1])]);
    stale.is_refused("attribute `axes` is not supported at opset 18");
    x(13).node("y = ReduceMean x a", &[]).is_refused("input `a` is one too many at opset 13");
}

#[test]
fn softmax_spans_the_trailing_axes_until_opset_13() {
    let softmax = |opset| {
        case(opset).input("x", &[1, 2, 2], &[1000.; 4]).node("y = Softmax x", &[int("axis", 1)])
    };
    softmax(11).gives(&[1, 2, 2], &[0.25; 4]);
    softmax(13).gives(&[1, 2, 2], &[0.5; 4]);
}

#[test]
fn arithmetic_broadcasts_both_ways() {
    let apply = |line| case(14).counting(&[2, 1]).weight("w", &[2], &[2., 4.]).node(line, &[]);
    apply("y = Add x w").gives(&[2, 2], &[3., 5., 4., 6.]);
    apply("y = Sub w x").gives(&[2, 2], &[1., 3., 0., 2.]);
    apply("y = Div x w").gives(&[2, 2], &[0.5, 0.25, 1., 0.5]);
    apply("y = Mul x x").gives(&[2, 1], &[1., 4.]);
    apply("y = Add w v").weight("v", &[3], &[0.; 3]).is_refused("[2] and [3] do not broadcast");
    apply("y = Add x n").integers("n", &[], &[1]).is_refused("B is i64, but must be f32");
    apply("y = Add x").is_refused("its input B is missing");
}

#[test]
fn relu_and_clip_bound_their_input() {
    let x = |opset| case(opset).input("x", &[3], &[-2., 1., 9.]).weight("six", &[], &[6.]);
    x(14).node("y = Relu x", &[]).gives(&[3], &[0., 1., 9.]);
    x(13).node("y = Clip x _ six", &[]).gives(&[3], &[-2., 1., 6.]);
    x(10).node("y = Clip x", &[float("min", -1.)]).gives(&[3], &[-1., 1., 9.]);
}

#[test]
fn gemm_transposes_and_scales() {
    let x = |opset, shape| case(opset).counting(shape).weight("w", &[1, 2], &[1., 10.]);
    let attributes = [int("transA", 1), int("transB", 1), float("alpha", 2.), float("beta", 0.5)];
    let full = x(13, &[2, 2]).weight("c", &[], &[2.]).node("y = Gemm x w c", &attributes);
    full.gives(&[2, 1], &[63., 85.]);
    let batched = |opset| x(opset, &[2, 1, 2]).node("y = Gemm x w", &[int("transB", 1)]);
    batched(29).gives(&[2, 1, 1], &[21., 43.]);
    batched(13).is_refused("must be matrices");
}

#[test]
fn mat_mul_takes_batches_and_vectors() {
    let x = || case(13).counting(&[2, 1, 2]).weight("v", &[2], &[1., 10.]);
    x().node("y = MatMul x v", &[]).gives(&[2, 1], &[21., 43.]);
    x().node("y = MatMul v v", &[]).gives(&[], &[101.]);
    let batched = x().weight("w", &[2, 1, 2, 1], &[1., 0., 0., 1.]).node("y = MatMul x w", &[]);
    batched.gives(&[2, 2, 1, 1], &[1., 3., 2., 4.]);
    x().node("y = MatMul v x", &[]).is_refused("cannot be multiplied");
}

#[test]
fn reshapes_keep_the_order() {
    let all = [1., 2., 3., 4., 5., 6.];
    let x = |opset| case(opset).counting(&[2, 1, 3]);
    let reshape = |to: &[i64]| x(14).integers("s", &[2], to).node("y = Reshape x s", &[]);
    reshape(&[3, 2]).gives(&[3, 2], &all);
    reshape(&[0, -1]).gives(&[2, 3], &all);
    reshape(&[4, -1]).is_refused("[2, 1, 3] cannot become [4, -1]");
    reshape(&[-1, -1]).is_refused("negative size");
    reshape(&[i64::MAX, 2]).is_refused("too large");
    x(13).node("y = Flatten x", &[int("axis", 3)]).gives(&[6, 1], &all);
    x(13).node("y = Squeeze x", &[]).gives(&[2, 3], &all);
    x(11).node("y = Squeeze x", &[ints("axes", &[0])]).is_refused("axis 0 of shape");
    x(11).node("y = Unsqueeze x", &[ints("axes", &[-1, 0])]).gives(&[1, 2, 1, 3, 1], &all);
}

#[test]
fn elements_are_transposed_gathered_and_joined() {
    let x = || case(13).counting(&[2, 1, 2]).integers("i", &[2], &[-1, 0]);
    x().node("y = Transpose x", &[ints("perm", &[2, 0, 1])]).gives(&[2, 2, 1], &[1., 3., 2., 4.]);
    x().node("y = Transpose x", &[ints("perm", &[0, 0, 1])]).is_refused("no permutation");
    x().node("y = Gather x i", &[int("axis", 2)]).gives(&[2, 1, 2], &[2., 1., 4., 3.]);
    x().integers("j", &[], &[2]).node("y = Gather x j", &[]).is_refused("index 2 is out of range");
    let joined = x().weight("w", &[2, 1, 1], &[8., 9.]).weight("none", &[2, 1, 0], &[]);
    let joined = joined.node("y = Concat w x none w", &[int("axis", -1)]);
    joined.gives(&[2, 1, 4], &[8., 1., 2., 8., 9., 3., 4., 9.]);
}

#[test]
fn a_constant_is_cast_and_expanded() {
    let model = case(18).counting(&[1]).integers("n", &[2, 1], &[3, 4]).integers("s", &[1], &[2]);
    let model = model.node("f = CastLike n x", &[]).node("y = Expand f s", &[]);
    model.gives(&[2, 2], &[3., 3., 4., 4.]);
}

#[test]
fn shape_arithmetic_does_not_split_the_plan() {
    let model = case(15)
        .counting(&[4, 1, 1])
        .node("sizes = Shape x", &[int("end", -1)])
        .node("zero = Constant", &[int("value_int", 0)])
        .node("two = Constant", &[int("value_int", 2)])
        .node("rest = Constant", &[ints("value_ints", &[-1])])
        .node("batch = Gather sizes zero", &[])
        .node("half = Div batch two", &[])
        .node("rows = Unsqueeze half rest", &[])
        .node("shape = Concat rows rest", &[int("axis", 0)])
        .node("y = Reshape x shape", &[]);
    model.gives(&[2, 2], &[1., 2., 3., 4.]);
    let graph = model.import().unwrap();
    // The other nodes are dead: the one that gives the output reads only the input.
    let last = graph.nodes.last().unwrap();
    assert_eq!((&last.inputs, &last.outputs), (&graph.inputs, &graph.outputs));
}

#[test]
fn the_docs_have_the_table_of_operators() {
    let row = |prefix: &str, operator: &Operator| {
        let form = match operator.form {
            OperatorForm::Kernel => "kernel",
            OperatorForm::HostRoutine => "routine",
            OperatorForm::Random => "random",
            OperatorForm::Import => "import",
        };
        format!("| `{prefix}{}` | {form} | {} |\n", operator.name, operator.limits)
            .replace("  ", " ")
    };
    let mut rows = String::new();
    for (prefix, table) in [("", OPERATORS), (&format!("{MICROSOFT}."), MICROSOFT_OPERATORS)] {
        assert!(table.is_sorted_by(|a, b| a.name < b.name), "the table is out of order");
        rows.extend(table.iter().map(|operator| row(prefix, operator)));
    }
    for (domain, table) in crate::expand::TABLES {
        assert!(table.is_sorted_by(|a, b| a.name < b.name), "the table is out of order");
        let row =
            |it: &Composite| format!("| `{domain}.{}` | expansion | {} |\n", it.name, it.limits);
        rows.extend(table.iter().map(|operator| row(operator).replace("  ", " ")));
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (start, end) = ("<!-- table -->\n", "<!-- end -->");
    let (before, after) = (page.split_once(start).unwrap().0, page.split_once(end).unwrap().1);
    let heading = "| operator | runs as | limits |\n| --- | --- | --- |";
    let current = format!("{before}{start}{heading}\n{rows}{end}{after}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(page == current, "docs/operators.md is stale; run this test with UPDATE_DOCS=1");
}

#[test]
fn an_axis_may_be_longer_than_32_bits_count() {
    let table =
        |model: Case| model.edit(|graph| graph.input.push(ValueInfoProto::floats("t", &[3 << 30])));
    let picked = table(case(13).counting(&[2])).node("at = Cast x", &[int("to", 6)]);
    let graph = picked.node("y = Gather t at", &[]).import().unwrap();
    assert!(graph.nodes[1].func.to_string().contains("+ 3221225472"));
    table(case(13)).node("y = ArgMax t", &[]).import().unwrap().verify().unwrap();
}
