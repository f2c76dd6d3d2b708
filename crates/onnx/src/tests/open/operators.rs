//! Tests that each operator keeps its sizes open.

use super::*;

const MATRICES: &[Call] = &[&[&[3, 5]], &[&[1, 1]], &[&[1, 4]], &[&[2, 1]], &[&[4, 4]]];
const IMAGES: &[Call] = &[&[&[2, 2, 5, 6]], &[&[1, 2, 1, 1]], &[&[1, 2, 4, 4]], &[&[1, 2, 7, 2]]];
const LARGE_IMAGES: &[Call] = &[&[&[2, 2, 5, 6]], &[&[1, 2, 4, 4]], &[&[1, 2, 7, 9]]];

fn matrix() -> Case {
    case(19).open("x", "m,n")
}

fn image() -> Case {
    case(19).open("x", "n,2,h,w")
}

#[test]
fn elementwise_operators_broadcast_without_guards() {
    let sum = matrix().open("z", "?,1").node("y = Add x z", &[]);
    sum.serves(&[&[&[2, 3], &[2, 1]], &[&[1, 1], &[1, 1]], &[&[4, 1], &[4, 1]]]);
    let chosen = matrix().weight("zero", &[], &[0.]).node("c = Less x zero", &[]);
    chosen.node("y = Where c zero x", &[]).serves(MATRICES);
}

#[test]
fn reductions_and_normalisations_count_open_axes() {
    let operators = "ReduceMean ReduceMax ReduceL2 ReduceLogSumExp ArgMax Softmax LogSoftmax \
                     Hardmax LpNormalization Trilu EyeLike Transpose Flatten";
    for operator in operators.split_whitespace() {
        matrix().node(&format!("y = {operator} x"), &[]).serves(MATRICES);
    }
    matrix().random("s", &[1]).node("y = LayerNormalization x s", &[]).serves(MATRICES);
    matrix().list("axis", &[1]).node("y = CumSum x axis", &[]).serves(MATRICES);
    let scaled = || image().random("s", &[2]);
    scaled().node("y = InstanceNormalization x s s", &[]).serves(IMAGES);
    scaled().node("y = GroupNormalization x s s", &[int("num_groups", 2)]).serves(IMAGES);
    image().node("y = GlobalAveragePool x", &[]).serves(IMAGES);
    image().node("y = LRN x", &[int("size", 3)]).serves(IMAGES);
}

#[test]
fn products_take_open_sizes() {
    matrix().node("t = Transpose x", &[]).node("y = MatMul x t", &[]).serves(MATRICES);
    matrix().node("y = Gemm x x", &[int("transA", 1)]).serves(MATRICES);
    matrix().node("y = Einsum x x x", &[text("equation", "ij,kj,kl->il")]).serves(MATRICES);
}

#[test]
fn movement_takes_open_sizes() {
    for shape in [&[-1][..], &[0, -1, 1], &[1, -1]] {
        matrix().list("shape", shape).node("y = Reshape x shape", &[]).serves(MATRICES);
    }
    matrix().list("times", &[2, 3]).node("y = Tile x times", &[]).serves(MATRICES);
    matrix().node("s = Shape x", &[]).node("y = Tile x s", &[]).serves(MATRICES);
    matrix().node("y = Concat x x x", &[int("axis", 1)]).serves(MATRICES);
    matrix().list("at", &[-1]).node("y = Gather x at", &[int("axis", 1)]).serves(MATRICES);
    matrix().list("at", &[-1, 0]).node("y = Gather x at", &[]).serves(MATRICES);
    matrix().integers("at", &[1, 2], &[0, -1]).node("y = GatherND x at", &[]).serves(MATRICES);
    let halves = matrix().node("both = Concat x x", &[int("axis", 1)]);
    let halves = halves.node("y = Split both", &[int("axis", 1), int("num_outputs", 2)]);
    halves.edit(|graph| graph.node[1].output.insert(0, "first".into())).serves(MATRICES);
    let blocks = image().node("y = SpaceToDepth x", &[int("blocksize", 2)]);
    blocks.serves(&[&[&[1, 2, 2, 2]], &[&[2, 2, 4, 6]]]);
}

#[test]
fn slices_clamp_by_proof_where_they_can() {
    let limits = [
        (0, 1, 1),
        (-1, i64::MAX, 1),
        (0, i32::MAX.into(), 2),
        (-1, i64::MIN, -1),
        (-1, i64::MIN, -3),
    ];
    for (start, end, step) in limits {
        let given = matrix().list("start", &[start]).list("end", &[end]).list("step", &[step]);
        given.list("axis", &[1]).node("y = Slice x start end axis step", &[]).serves(MATRICES);
    }
}

#[test]
fn tensors_are_generated_from_sizes() {
    matrix().node("s = Shape x", &[]).node("y = ConstantOfShape s", &[]).serves(MATRICES);
    matrix()
        .node("s = Shape x", &[])
        .random("w", &[1])
        .node("y = Expand w s", &[])
        .serves(MATRICES);
    let count = || matrix().node("n = Size x", &[]);
    let whole = || count().integers("zero", &[], &[0]).integers("down", &[], &[-2]);
    whole().node("y = Range n zero down", &[]).serves(MATRICES);
    whole().random("v", &[2]).node("y = OneHot zero n v", &[]).serves(MATRICES);
    let real = count().node("f = Cast n", &[int("to", 1)]).weight("zero", &[], &[0.]);
    real.weight("one", &[], &[1.]).node("y = Range zero f one", &[]).serves(MATRICES);
}

#[test]
fn padding_takes_open_sizes() {
    let padded =
        |mode| matrix().list("pads", &[0, 2, 1, 1]).node("y = Pad x pads", &[text("mode", mode)]);
    for mode in ["constant", "edge", "wrap"] {
        padded(mode).serves(MATRICES);
    }
    padded("reflect").serves(&[&[&[2, 3]], &[&[5, 7]]]);
    padded("reflect").serves(&[&[&[2, 1]], &[&[3, 2]]]);
    let by_shape = matrix().node("s = Shape x", &[]).node("pads = Concat s s", &[int("axis", 0)]);
    by_shape.node("y = Pad x pads", &[]).serves(MATRICES);
}

#[test]
fn windows_slide_over_open_axes() {
    let (strides, pads) = (ints("strides", &[2, 3]), ints("pads", &[1; 4]));
    let window = |side, more: &AttributeProto| {
        [ints("kernel_shape", &[side; 2]), strides.clone(), more.clone()]
    };
    let weighted = || image().random("w", &[2, 2, 3, 3]);
    for padding in [pads.clone(), text("auto_pad", "SAME_UPPER"), text("auto_pad", "SAME_LOWER")] {
        for node in ["y = MaxPool x", "y = AveragePool x", "y = Conv x w", "y = ConvTranspose x w"]
        {
            weighted().node(node, &window(3, &padding)).serves(IMAGES);
        }
    }
    for node in ["y = MaxPool x", "y = AveragePool x", "y = LpPool x"] {
        image().node(node, &window(3, &int("ceil_mode", 1))).serves(LARGE_IMAGES);
    }
    let places = image().node("y = MaxPool x", &window(3, &pads));
    places.edit(|graph| graph.node[0].output.insert(0, "peak".into())).serves(IMAGES);
}

#[test]
fn resizing_takes_constant_scales_or_open_sizes() {
    let transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"];
    for (mode, transform) in
        ["nearest", "linear"].into_iter().flat_map(|mode| transforms.map(|t| (mode, t)))
    {
        let attributes = [text("mode", mode), text("coordinate_transformation_mode", transform)];
        let scaled = |scales: &[f32]| {
            image().weight("s", &[4], scales).node("y = Resize x _ s", &attributes)
        };
        scaled(&[1., 1., 2., 3.]).serves(IMAGES);
        scaled(&[1., 1., 0.7, 1.5]).serves(&[&[&[1, 2, 10, 3]], &[&[2, 2, 2, 1]]]);
        let like = image().open("z", "n,2,p,q").node("s = Shape z", &[]);
        like.node("y = Resize x _ _ s", &attributes).serves(&[
            &[&[1, 2, 3, 4], &[1, 2, 5, 3]],
            &[&[2, 2, 1, 2], &[2, 2, 1, 4]],
            &[&[1, 2, 3, 3], &[1, 2, 3, 1]],
        ]);
    }
    let sampled = image().open("grid", "n,p,q,2").node("y = GridSample x grid", &[]);
    sampled.serves(&[&[&[1, 2, 3, 4], &[1, 2, 5, 2]], &[&[2, 2, 1, 1], &[2, 1, 1, 2]]]);
}

#[test]
fn attention_takes_an_open_past() {
    let inputs = case(23).open("x", "b,2,n,4").open("past", "b,2,p,4").open("mask", "n,t");
    let model = inputs.node("y = Attention x x x mask past past", &[int("is_causal", 1)]);
    let imported = model.serves(&[
        &[&[2, 2, 3, 4], &[2, 2, 2, 4], &[3, 5]],
        &[&[1, 2, 1, 4], &[1, 2, 1, 4], &[1, 2]],
    ]);
    assert_eq!(ranges(&imported).len(), 3);
}

#[test]
fn recurrent_cells_take_an_open_batch() {
    for (operator, gates) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)] {
        let weights = case(14).open("x", "3,b,2").random("w", &[1, 2 * gates, 2]);
        weights.node(&format!("y = {operator} x w w"), &[]).serves(&[&[&[3, 2, 2]], &[&[3, 1, 2]]]);
    }
}
