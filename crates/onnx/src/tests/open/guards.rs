//! Tests of which calls an open import serves, and of its symbols.

use super::*;
use crate::Relation;

#[test]
fn an_axis_that_broadcasts_is_a_segment_of_its_own() {
    let sum = case(13).open("x", "?").open("z", "?").node("y = Add x z", &[]);
    sum.serves(&[&[&[3], &[3]], &[&[1], &[1]]]);
    let broadcast = sum.serves(&[&[&[3], &[1]], &[&[2], &[1]]]);
    assert_eq!(ranges(&broadcast), [[2, 2, MAX]]);
    sum.separates(&[&[3], &[1]], &[&[&[1], &[1]], &[&[3], &[3]], &[&[1], &[3]], &[&[3], &[2]]]);
}

#[test]
fn dimensions_of_one_name_may_differ() {
    let joined =
        case(13).open("x", "1,n").open("z", "1,n").node("y = Concat x z", &[int("axis", 1)]);
    assert_eq!(
        output_shape(&joined.serves(&[&[&[1, 2], &[1, 2]], &[&[1, 1], &[1, 1]]])),
        "[1, 2*$0]"
    );
    let apart = joined.serves(&[&[&[1, 2], &[1, 3]], &[&[1, 4], &[1, 1]]]);
    assert_eq!(ranges(&apart), [[1, 128, MAX], [1, 256, MAX]]);
    assert_eq!(apart.segment.domain.guards[0].relation, Relation::NonZero);
    joined.separates(&[&[1, 2], &[1, 3]], &[&[&[1, 2], &[1, 2]], &[&[1, 0], &[1, 3]]]);
}

#[test]
fn a_bound_on_one_symbol_becomes_its_range() {
    let table = case(13).open("x", "1,n").random("table", &[50]).dimension("n", "x", 1);
    let sliced = table.list("zero", &[0]).node("y = Slice table zero n", &[]);
    let short = sliced.serves(&[&[&[1, 7]], &[&[1, 1]], &[&[1, 50]]]);
    assert_eq!((ranges(&short), output_shape(&short)), (vec![[1, 50, 50]], "[$0]".into()));
    assert!(short.segment.domain.guards.is_empty());
    assert_eq!(output_shape(&sliced.serves(&[&[&[1, 51]], &[&[1, 99]]])), "[50]");
    sliced.separates(&[&[1, 50]], &[&[&[1, 51]]]);
}

#[test]
fn an_extent_of_zero_is_a_guard() {
    let given = case(13).open("x", "m,n").list("one", &[1]).list("end", &[i64::MAX]);
    let model =
        given.node("rest = Slice x one end one", &[]).node("y = Concat x rest", &[int("axis", 1)]);
    assert_eq!(output_shape(&model.serves(&[&[&[2, 2]], &[&[1, 5]]])), "[$0, 2*$1 - 1]");
    assert_eq!(output_shape(&model.serves(&[&[&[2, 1]], &[&[1, 1]]])), "[$0, 1]");
    model.separates(&[&[2, 2]], &[&[&[2, 1]], &[&[0, 2]]]);
}

#[test]
fn a_squeeze_without_axes_guards_each_of_them() {
    let model = case(13).open("x", "m,n").node("y = Squeeze x", &[]);
    assert_eq!(output_shape(&model.serves(&[&[&[1, 2]], &[&[1, 5]]])), "[$0]");
    model.separates(&[&[1, 2]], &[&[&[1, 1]], &[&[2, 2]]]);
}

#[test]
fn a_size_that_must_be_a_multiple_counts_its_parts() {
    let model = case(13).open("x", "1,n").list("shape", &[-1, 3]).node("y = Reshape x shape", &[]);
    let imported = model.serves(&[&[&[1, 6]], &[&[1, 3]], &[&[1, 12]]]);
    assert_eq!(output_shape(&imported), "[$0, 3]");
    assert_eq!(imported.segment.domain.symbols[0].divisor, 3);
    model.separates(&[&[1, 6]], &[&[&[1, 5]], &[&[1, 7]]]);
}

#[test]
fn arithmetic_that_cannot_be_followed_pins_only_if_it_decides_a_shape() {
    let size =
        || case(13).open("x", "m,n").dimension("n", "x", 1).node("f = Cast n", &[int("to", 1)]);
    let root = || size().node("root = Sqrt f", &[]);
    let scaled = root().node("y = Div x root", &[]).serves(&[&[&[2, 4]], &[&[1, 1]]]);
    assert_eq!(ranges(&scaled), [[1, 1, MAX], [1, 128, MAX]]);
    let shaped =
        root().node("side = Cast root", &[int("to", 7)]).node("y = ConstantOfShape side", &[]);
    assert_eq!(output_shape(&shaped.serves(&[&[&[2, 4]], &[&[1, 4]]])), "[2]");
    shaped.separates(&[&[2, 4]], &[&[&[2, 5]]]);

    for (operator, by, rounding) in
        [("Mul", 1.5, "Floor"), ("Div", 3., "Ceil"), ("Mul", 2.25, "Identity")]
    {
        let model = size().weight("by", &[], &[by]).node(&format!("g = {operator} f by"), &[]);
        let model =
            model.node(&format!("h = {rounding} g"), &[]).node("side = Cast h", &[int("to", 7)]);
        model.node("y = ConstantOfShape side", &[]).serves(&[
            &[&[2, 4]],
            &[&[1, 1]],
            &[&[1, 3]],
            &[&[1, 11]],
        ]);
    }
}

#[test]
fn a_remainder_takes_no_guard() {
    let size = case(13).open("x", "n").dimension("n", "x", 0).list("four", &[4]).list("zero", &[0]);
    let lacking =
        size.node("a = Mod n four", &[]).node("b = Sub four a", &[]).node("c = Mod b four", &[]);
    let model = lacking.node("pads = Concat zero c", &[int("axis", 0)]).node("y = Pad x pads", &[]);
    model.serves(&[&[&[1]], &[&[4]], &[&[7]], &[&[10]]]);
}

#[test]
fn errors_show_the_real_sizes() {
    let model = case(13).open("x", "m,n").node("y = MatMul x x", &[]).model();
    let imported = with_request(&model, &live(&model, &[&[2, 3]]), |request| request.import_open());
    assert_refused(imported, "shapes [2, 3] and [2, 3] cannot be multiplied");
}

#[test]
fn a_fixed_import_serves_only_its_shapes() {
    let model = case(13).open("x", "n").node("y = Relu x", &[]).model();
    let segment = model.import_first(&[vec![2]]).unwrap().segment;
    let bound = [&[2][..], &[3], &[2, 1]].map(|shape| segment.bind(&live(&model, &[shape])));
    assert_eq!(bound, [Some(vec![]), None, None]);
}

#[test]
fn a_multiple_is_found_beside_the_open_axes_that_a_reshape_keeps() {
    let heads = |given: Case| given.list("to", &[0, 0, -1, 8]).node("y = Reshape x to", &[]);
    let model = heads(case(13).open("x", "?,2,n"));
    let imported = model.serves(&[&[&[3, 2, 16]], &[&[1, 2, 8]]]);
    assert_eq!(output_shape(&imported), "[$0, 2, $1, 8]");
    assert!(imported.segment.domain.guards.is_empty());
    model.separates(&[&[2, 2, 16]], &[&[&[2, 2, 12]]]);

    let joined = case(13).open("a", "b,p,n").open("c", "b,q,n");
    let model = heads(joined.node("x = Concat a c", &[int("axis", 1)]));
    let imported = model.serves(&[&[&[2, 1, 16], &[2, 3, 16]], &[&[1, 1, 8], &[1, 1, 8]]]);
    assert!(imported.segment.domain.guards.is_empty());
}

#[test]
fn a_product_that_must_be_a_multiple_is_a_guard() {
    let model = case(13).open("x", "m,n").list("to", &[-1, 8]).node("y = Reshape x to", &[]);
    let imported = model.serves(&[&[&[2, 4]], &[&[1, 16]], &[&[8, 1]]]);
    assert_eq!(ranges(&imported), [[1, 1, MAX], [1, 128, MAX]]);
    model.separates(&[&[2, 4]], &[&[&[2, 5]]]);
}

#[test]
fn a_guess_that_pins_a_dimension_gives_way_to_one_that_does_not() {
    let guessed = |case: Case| {
        let model = case.model();
        format!("{:?}", model.import_open(model.inputs(), None).unwrap().segment.domain.shapes)
    };
    let masked = |given: Case, mask| given.open("mask", mask).node("y = Add x mask", &[]);
    assert_eq!(guessed(masked(case(13).open("x", "b,n"), "total")), "[[$0, $1], [$1]]");
    let square = masked(case(13).open("x", "b,m,n"), "rows,columns");
    assert_eq!(guessed(square), "[[$0, $1, $2], [$1, $2]]");
    let joined = case(13).open("new", "b,n").open("old", "b,past");
    let decoder = masked(joined.node("x = Concat old new", &[int("axis", 1)]), "total");
    assert_eq!(guessed(decoder), "[[$0, $1], [$0, $2], [$2 + $1]]");

    // Every guess pins the batch, and the best pins nothing else.
    let single = case(13).open("z", "b,n").list("first", &[0]).node("x = Squeeze z first", &[]);
    assert_eq!(guessed(masked(single, "total")), "[[1, $0], [$0]]");
}
