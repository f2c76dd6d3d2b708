//! Tests of how nodes, inputs and outputs are connected, and of the zoo.

use tunesmith_ir::Shape;

use super::*;
use crate::{ResultSource, ResultTensor, SymbolValue, zoo};

#[test]
fn every_unsupported_operator_is_listed() {
    let body = case(13).node("y = Foo x", &[]).graph;
    let branch = AttributeProto { g: Some(body), ..AttributeProto::default() };
    let model =
        case(13).node("a = Foo x", &[]).node("b = Relu a", &[]).node("y = Bar b", &[branch]);
    let model = model.edit(|graph| graph.node[1].domain = "com.example".into());
    model.is_refused("operators: Bar (1 node), Foo (2 nodes), com.example.Relu (1 node)");
}

#[test]
fn opsets_of_unknown_meaning_are_refused() {
    case(0).is_refused("uses opset 0");
    case(99).is_refused("uses opset 99");
}

#[test]
fn nodes_may_come_in_any_order_but_must_join_up() {
    let x = || case(13).counting(&[2]);
    x().node("y = Add a x", &[]).node("a = Mul x x", &[]).gives(&[2], &[2., 6.]);
    let cycle = x().node("y = Relu a", &[]).node("a = Add a x", &[]);
    cycle.is_refused("cycle through Add node `a`");
    x().node("y = Relu z", &[])
        .is_refused("Relu node `y`: no input, initializer or node defines `z`");
    x().is_refused("output `y`: no input");
    x().node("x = Relu w", &[]).weight("w", &[], &[1.]).is_refused("`x` is defined twice");
    x().node("y = Relu x", &[]).node("y = Neg x", &[]).is_refused("`y` is defined twice");
}

#[test]
fn a_second_output_is_refused_only_if_used() {
    let pool = case(13).counting(&[1, 1, 2]).node("y = GlobalMaxPool x", &[]);
    let pool = pool.edit(|graph| graph.node[0].output.push("where".into()));
    pool.gives(&[1, 1, 1], &[2.]);
    pool.node("z = Neg where", &[]).is_refused("its output `where` is not supported");
}

#[test]
fn an_output_may_be_an_input_a_weight_or_a_repeat() {
    let names = ["x", "w", "y", "y", "alias"];
    let model = case(13).counting(&[1]).weight("w", &[1], &[5.]).node("y = Add x w", &[]);
    let model = model.node("alias = Identity y", &[]).edit(|graph| {
        graph.output = names.map(|name| ValueInfoProto::floats(name, &[1])).into();
    });
    let graph = model.import().unwrap();
    assert_eq!(run(&graph, &model.feeds), [1., 5., 6., 6., 6.].map(|value| tensor(&[1], &[value])));
    assert!(graph.outputs.iter().map(|&id| &graph.value(id).name).eq(names));
}

#[test]
fn an_input_with_an_initializer_is_a_weight_even_through_identity() {
    let model = case(13).counting(&[1]).weight("w", &[1], &[5.]);
    let model = model.edit(|graph| graph.input.push(ValueInfoProto::floats("w", &[1])));
    let model = model.node("v = Identity w", &[]).node("y = Add x v", &[]);
    model.gives(&[1], &[6.]);
    let graph = model.import().unwrap();
    assert_eq!((graph.inputs.len(), graph.nodes.len()), (1, 1));
}

/// Imports `x[batch, 3] + z[batch, ?]` and gives the result's shape.
fn open_sum(dims: &[(&str, i64)], inputs: &[(&str, &[i64])]) -> Result<Vec<i64>> {
    let model = case(13).node("y = Add x z", &[]).edit(|graph| {
        for (name, columns) in [("x", 3), ("z", -1)] {
            let mut info = ValueInfoProto::floats(name, &[-1, columns]);
            let tensor = info.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
            tensor.shape.as_mut().unwrap().dim[0].dim_param = "batch".into();
            graph.input.push(info);
        }
    });
    let shapes = Shapes {
        dims: dims.iter().map(|&(name, size)| (name.into(), size)).collect(),
        inputs: inputs.iter().map(|&(name, shape)| (name.into(), shape.into())).collect(),
    };
    let graph = Model::decode(&model.bytes())?.import(&shapes)?.unwrap();
    Ok(graph.value(graph.outputs[0]).shape.typical())
}

#[test]
fn open_dimensions_are_bound_or_asked_for() {
    assert_eq!(open_sum(&[], &[("z", &[4, 1])]).unwrap(), [4, 3]);
    assert_refused(open_sum(&[], &[]), "[batch, 3]; pass `--dim batch=SIZE` or `--shape x=");
    assert_refused(open_sum(&[("batch", 2)], &[]), "[2, ?]; pass `--shape z=");
    assert_refused(open_sum(&[("n", 2)], &[]), "no named dimension `n`; it has `batch`");
    assert_refused(open_sum(&[], &[("q", &[1])]), "no input `q`; it has `x`, `z`");
    assert_refused(open_sum(&[], &[("x", &[2, 4])]), "has shape [batch, 3], not [2, 4]");
    assert_refused(open_sum(&[], &[("x", &[2])]), "not [2]");
    assert_refused(open_sum(&[("batch", 2)], &[("z", &[4, 1])]), "`batch` is already 2");

    assert_refused(open_sum(&[("batch", i64::MAX)], &[]), "too large");
}

#[test]
fn a_small_file_cannot_make_the_importer_work_out_a_vast_constant() {
    let zeros = |size| {
        let model = case(13).counting(&[2]).integers("size", &[1], &[size]);
        model.node("zeros = ConstantOfShape size", &[])
    };
    let limit = "where the limit is 16777280 operations";
    let shaped = zeros(1 << 30).node("shape = Cast zeros", &[int("to", 7)]);
    shaped.node("y = Reshape x shape", &[]).is_refused(limit);
    zeros(1 << 30).node("y = NonZero zeros", &[]).is_refused(limit);
    let outputs = zeros(1 << 19).node("y = NonZero zeros", &[]).run().unwrap();
    assert_eq!(outputs[0].shape(), [1, 0]);

    // If a routine needs a model input, its constant inputs are left to kernels, not evaluated.
    let picked = zeros(1 << 23).node("at = Cast x", &[int("to", 9)]);
    let picked = picked.node("y = Compress zeros at", &[]);
    let first = Model::decode(&picked.bytes()).unwrap().import_first(&[vec![2]]).unwrap();
    let is_computed = |(_, value): &crate::LiveOut| {
        matches!(value, SymbolValue::Tensor(ResultTensor { source: ResultSource::Output(_), .. }))
    };
    assert_eq!(first.segment.results.iter().filter(|result| is_computed(result)).count(), 2);
}

#[test]
fn the_zoo_survives_encoding_and_declares_its_true_shapes() {
    assert_eq!(zoo::entries().len(), 17);
    for entry in zoo::entries() {
        let model = Model::decode(&zoo::encode(&entry.name, 0).unwrap()).unwrap();
        let graph = model.import(&Shapes::default()).unwrap().unwrap();
        graph.verify().unwrap();
        let sizes =
            graph.value(graph.outputs[0]).shape.typical().into_iter().map(crate::Dim::Fixed);
        assert_eq!(model.outputs()[0].dims, Some(sizes.collect()));
        if entry.name == "resnet18" {
            // Its 11,689,512 trained parameters, and two statistics for each of 4,800 channels.
            let weights = graph.values.iter().filter_map(|value| value.data.as_ref());
            let elements: usize = weights.map(|weight| weight.bytes().len() / 4).sum();
            assert_eq!(elements, 11_689_512 + 2 * 4800);
        }
    }
}

#[test]
fn the_seed_decides_the_zoos_weights() {
    let bytes = |seed| zoo::encode("c3", seed).unwrap();
    assert!(bytes(1) == bytes(1) && bytes(1) != bytes(2));
    assert!(zoo::build("c13", 0).is_none());
}
