//! Tests of small graphs in the style of exported models.

use super::*;

impl Case {
    fn concat(self, line: &str) -> Self {
        self.node(line, &[int("axis", 0)])
    }
}

#[test]
fn an_encoder_is_one_segment_whose_scale_is_constant() {
    let inputs = case(13).open_typed("ids", TensorProto::INT64, "batch,length").open("mask", "?,?");
    let model = inputs
        .random("words", &[2, 4])
        .random("places", &[1, 16, 4])
        .list("zero", &[0])
        .list("one", &[1])
        .list("heads", &[2, -1])
        .list("keep", &[-1, -1, -1, -1])
        .list("ones", &[1; 4])
        .list("middle", &[1, 2])
        .dimension("b", "ids", 0)
        .dimension("n", "ids", 1)
        .node("tokens = Gather words ids", &[])
        .node("positions = Slice places zero n one", &[])
        .node("x = Add tokens positions", &[])
        .concat("split = Concat b n heads")
        .node("apart = Reshape x split", &[])
        .node("q = Transpose apart", &[ints("perm", &[0, 2, 1, 3])])
        .node("k = Transpose apart", &[ints("perm", &[0, 2, 3, 1])])
        .dimension("width", "q", 3)
        .node("real = Cast width", &[int("to", 1)])
        .node("scale = Sqrt real", &[])
        .node("products = MatMul q k", &[])
        .node("scores = Div products scale", &[])
        .concat("wanted = Concat b one n n")
        .node("is_kept = Equal wanted keep", &[])
        .node("full = Where is_kept ones wanted", &[])
        .node("row = Unsqueeze mask middle", &[])
        .node("bias = Expand row full", &[])
        .node("masked = Add scores bias", &[])
        .node("y = Softmax masked", &[]);
    let imported = model.serves(&[&[&[2, 5], &[2, 5]], &[&[1, 1], &[1, 1]], &[&[3, 3], &[3, 3]]]);
    assert_eq!(ranges(&imported), [[1, 1, MAX], [1, 16, 16]]);
    assert!(imported.segment.is_whole && imported.segment.domain.guards.is_empty());
    let real = imported.graph.nodes.iter().find(|node| node.name == "real").unwrap();
    assert!(imported.graph.value(real.inputs[0]).data.is_some());
    model.separates(&[&[2, 5], &[2, 5]], &[&[&[1, 17], &[1, 17]], &[&[2, 5], &[1, 5]]]);
}

#[test]
fn a_decoders_mask_is_as_long_as_its_past_and_its_new_tokens() {
    let model = case(13)
        .open("mask", "batch,1,total")
        .open("x", "batch,new,2")
        .open("past", "batch,past,2")
        .random("causal", &[300, 300])
        .list("zero", &[0])
        .node("keys = Concat past x", &[int("axis", 1)])
        .node("columns = Transpose keys", &[ints("perm", &[0, 2, 1])])
        .node("scores = MatMul x columns", &[])
        .dimension("all", "keys", 1)
        .dimension("n", "x", 1)
        .node("first = Sub all n", &[])
        .concat("starts = Concat first zero")
        .concat("ends = Concat all all")
        .node("bias = Slice causal starts ends", &[])
        .node("y = Sum scores bias mask", &[]);
    let imported = model.serves(&[
        &[&[2, 1, 5], &[2, 2, 2], &[2, 3, 2]],
        &[&[1, 1, 2], &[1, 1, 2], &[1, 1, 2]],
        &[&[1, 1, 9], &[1, 1, 2], &[1, 8, 2]],
    ]);
    assert_eq!(output_shape(&imported), "[$0, $1, $2 + $1]");
    let first = model
        .serves(&[&[&[2, 1, 3], &[2, 3, 2], &[2, 0, 2]], &[&[1, 1, 1], &[1, 1, 2], &[1, 0, 2]]]);
    assert_eq!(output_shape(&first), "[$0, $1, $1]");

    let model = model.model();
    let guessed = model.import_open(model.inputs(), None).unwrap();
    assert_eq!(guessed.segment.domain, imported.segment.domain);
    assert_eq!(guessed.segment.key, imported.segment.key);
}

#[test]
fn a_u_net_takes_all_multiples_of_its_stride() {
    let halving = [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])];
    let model = case(13)
        .open("x", "n,1,h,w")
        .random("w", &[1, 1, 3, 3])
        .weight("twice", &[4], &[1., 1., 2., 2.])
        .node("a = Conv x w", &[ints("pads", &[1; 4]), ints("strides", &[2, 2])])
        .node("b = MaxPool a", &halving)
        .node("c = Resize b _ twice", &[])
        .node("d = Add a c", &[])
        .node("e = Resize d _ twice", &[text("mode", "linear")])
        .node("y = Concat x e", &[int("axis", 1)]);
    let imported = model.serves(&[&[&[2, 1, 8, 12]], &[&[1, 1, 4, 4]]]);
    assert_eq!(output_shape(&imported), "[$0, 2, 4*$1, 4*$2]");
    assert_eq!(ranges(&imported)[1][..2], [1, 56]);
    assert!(imported.segment.domain.guards.is_empty());
    model.separates(&[&[1, 1, 8, 8]], &[&[&[1, 1, 8, 6]], &[&[1, 1, 7, 8]]]);
}
