//! Tests that sizes stay open from one segment to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::*;
use crate::{Obstacle, Symbol};

/// Runs a model of segments and host routines, adding to the segments that earlier calls made.
fn call(model: &Model, inputs: Vec<LiveTensor>, segments: &mut Vec<Imported>) -> Arc<Tensor> {
    let (bodies, body) = (model.bodies(), model.bodies().main());
    let (main, mut position) = (&bodies.list[body], 0);
    let mut live: BTreeMap<Symbol, _> = main.inputs.iter().copied().zip(inputs).collect();
    loop {
        let (symbols, tensors): (Vec<_>, Vec<_>) = live.into_iter().unzip();
        let request = Request {
            bodies,
            body,
            position,
            symbols: &symbols,
            tensors: &tensors,
            non_tensors: &[],
        };
        let serves = |own: &Imported| {
            own.segment.key == request.key() && own.segment.bind(&tensors).is_some()
        };
        if !segments.iter().any(serves) {
            segments.push(request.import_open().unwrap());
        }
        let imported = segments.iter().find(|own| serves(own)).unwrap();
        live = results(imported, &tensors).into_iter().collect();
        position = imported.segment.end;
        match &imported.segment.obstacle {
            None => return live[&main.outputs[0].0].array.to_shared(),
            Some(Obstacle::HostRoutine(call)) => {
                let node = &main.nodes[position];
                let given = Vec::from_iter(
                    node.inputs.iter().flatten().map(|at| live[at].array.to_shared()),
                );
                let outputs = (call.routine)(&Vec::from_iter(given.iter().map(|own| Some(&**own))));
                let output = outputs.unwrap().remove(0);
                let (element, openness) = (Element::of(output.dtype()), call.output_openness(0));
                let output = LiveTensor { openness, ..LiveTensor::owning(output, element) };
                live.insert(node.outputs[0].unwrap(), output);
                position += 1;
                live.retain(|&symbol, _| {
                    main.needs(symbol, position) && !bodies.is_constant(symbol)
                });
            }
            _ => {}
        }
    }
}

#[test]
fn a_shape_stays_open_across_a_routine() {
    let model = case(13).open("x", "m,n").list("flat", &[-1]).node("s = Shape x", &[]);
    let model = model.node("a = Reshape x flat", &[]).node("b = Asinh a", &[]);
    let model = model.node("c = Reshape b s", &[]).node("y = Add c x", &[]).model();
    let mut segments = Vec::new();
    for shape in [[2, 3], [1, 1], [4, 4], [5, 1]] {
        assert_eq!(call(&model, live(&model, &[&shape]), &mut segments).shape(), shape);
    }
    assert_eq!(segments.len(), 2);
    assert_eq!(ranges(&segments[1]), [[1, 1, MAX], [1, 128, MAX]]);
}

#[test]
fn a_count_that_depends_on_data_is_open() {
    let model =
        case(13).counting(&[3]).node("at = NonZero x", &[]).node("y = Add at at", &[]).model();
    let mut segments = Vec::new();
    for (values, count, made) in [([1., 0., 1.], 2, 2), ([0., 0., 1.], 1, 2), ([0.; 3], 0, 3)] {
        let x = LiveTensor::owning(tensor(&[3], &values), Element::Float);
        assert_eq!(call(&model, vec![x], &mut segments).shape(), [1, count]);
        assert_eq!(segments.len(), made);
    }
}

#[test]
fn an_integer_that_decides_a_shape_becomes_a_symbol() {
    let model = case(13).open_typed("k", TensorProto::INT64, "").integers("one", &[], &[1]);
    let model = model.node("limit = Add k k", &[]).node("y = Range one limit one", &[]).model();
    let mut segments = Vec::new();
    for (k, made) in [(3, 2), (1, 2), (20, 2), (0, 3)] {
        let y = call(&model, vec![LiveTensor::scalar(Data::I64(vec![k]))], &mut segments);
        assert_eq!(y.data(), &Data::I64((1..2 * k).collect()));
        assert_eq!(segments.len(), made);
    }
}

#[test]
fn a_shape_that_is_an_input_is_open_but_for_its_length() {
    let model = case(13).counting(&[24]).open_typed("shape", TensorProto::INT64, "?");
    let model = model.node("y = Reshape x shape", &[]).model();
    let mut segments = Vec::new();
    for (shape, made) in [(&[2, 3, 4][..], 1), (&[1, 24, 1], 1), (&[4, 6], 2)] {
        let mut inputs = live(&model, &[&[24], &[1]]);
        inputs[1].array = crate::Array::Shared(crate::tensors::vector(shape.into()).into());
        assert_eq!(call(&model, inputs, &mut segments).shape(), shape);
        assert_eq!(segments.len(), made);
    }
}

#[test]
fn a_gated_layer_of_open_length_is_one_recurrence() {
    let model = case(14).open("x", "steps,batch,2").random("w", &[1, 6, 2]);
    let model = model.node("y = GRU x w w", &[]).model();
    let imported = model.import_open(model.inputs(), None).unwrap();
    imported.graph.verify().unwrap();
    assert!(imported.segment.is_whole && imported.graph.regions.is_empty());
    let stages = imported.graph.nodes.iter().flat_map(|node| &node.func.stages);
    assert_eq!(stages.filter(|stage| stage.is_recurrent()).count(), 1);
}

#[test]
fn the_key_tells_labels_apart() {
    let model = case(13).open("x", "m,n").node("y = Relu x", &[]).model();
    let key = |openness: Openness| {
        let x = LiveTensor { openness, ..live(&model, &[&[2, 2]]).remove(0) };
        with_request(&model, &[x], |request| request.key())
    };
    let first = Openness::of_axes([true, false]);
    assert_eq!(key(first.with_axis(0, false)), key(Openness::default()));
    assert_eq!(
        key(first.with_new_axis(0, false).without_axis(2)),
        key(Openness::of_axes([false, true]))
    );
    assert_ne!(key(first.with_new_axis(0, false)), key(first));
}
