//! A cache that is fed back grows in place, and remains an immutable value.

use std::thread;

use tunesmith::{Model, Options, Session, Tensor, Tensors};
use tunesmith_engine::ExposedState;

/// A protobuf field that holds bytes, and is shorter than 16 KiB.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    [&[number << 3 | 2, bytes.len() as u8 | 128, (bytes.len() >> 7) as u8], &bytes[..]].concat()
}

/// `present = Concat(past, x)` along the middle axis of `[3, rows, 4]`, and `y = Relu(present)`.
fn session() -> Session {
    let text = |number, text: &str| field(number, &[text.as_bytes()]);
    let port = |number, name, rows| {
        let dims = [field(1, &[&[8, 3]]), field(1, &[&text(2, rows)]), field(1, &[&[8, 4]])];
        let tensor = field(1, &[&[8, 1], &field(2, &[&dims.concat()])]);
        field(number, &[&text(1, name), &field(2, &[&tensor])])
    };
    let axis = field(5, &[&text(1, "axis"), &[24, 1, 160, 1, 2]]);
    let graph = [
        field(
            1,
            &[&text(1, "past"), &text(1, "x"), &text(2, "present"), &text(4, "Concat"), &axis],
        ),
        field(1, &[&text(1, "present"), &text(2, "y"), &text(4, "Relu")]),
        port(11, "past", "p"),
        port(11, "x", "s"),
        port(12, "present", "t"),
        port(12, "y", "t"),
    ];
    let model = [vec![8, 10], field(8, &[&[16, 21]]), field(7, &[&graph.concat()])].concat();
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(2));
    Session::new(Model::from_onnx(&model).unwrap(), &options).unwrap()
}

/// A cache whose rows are made from these numbers.
fn cache(rows: &[i32]) -> Tensor {
    let element = |head, row: i32| (0..4).map(move |at| (100 * row + 10 * head + at) as f32);
    let elements = (0..3).flat_map(|head| rows.iter().flat_map(move |&row| element(head, row)));
    Tensor::new(&[3, rows.len() as i64, 4], elements.collect()).unwrap()
}

/// Appends a row to `past`, whose rows are `rows`, and checks what the cache's reader saw.
fn step(session: &Session, past: &Tensor, rows: &mut Vec<i32>, row: i32) -> Tensor {
    let inputs = Tensors::from([("past".into(), past.clone()), ("x".into(), cache(&[row]))]);
    let mut outputs = session.run(&inputs).unwrap();
    rows.push(row);
    assert_eq!(outputs["y"], cache(rows));
    outputs.remove("present").unwrap()
}

#[test]
fn a_cache_moves_only_when_its_room_is_used_up() {
    let (session, mut rows) = (session(), vec![0]);
    let (mut past, mut address, mut capacities) = (cache(&rows), 0, Vec::new());
    for row in 1..300 {
        let state = ExposedState::new(step(&session, &past, &mut rows, row)).unwrap();
        capacities.extend((state.address != address).then_some(state.strides[0] / 16));
        (past, address) = (state.tensor, state.address);
    }
    assert_eq!(capacities, [2, 67, 132, 199, 300]);
    assert_eq!(past.into_elements::<f32>().unwrap(), cache(&rows).elements::<f32>().unwrap());
    assert_eq!(session.plans_compiled(), 1);
}

#[test]
fn held_caches_never_change() {
    let (session, mut rows) = (session(), vec![0]);
    let mut history = vec![cache(&rows)];
    for row in 1..80 {
        history.push(step(&session, history.last().unwrap(), &mut rows, row));
    }
    step(&session, &history[40], &mut rows[..=40].to_vec(), 999);
    for (last, held) in history.iter().enumerate() {
        assert_eq!(*held, cache(&rows[..=last]));
    }
}

#[test]
fn threads_may_branch_from_one_cache() {
    let (session, mut rows) = (&session(), vec![0]);
    let mut past = cache(&rows);
    for row in 1..40 {
        past = step(session, &past, &mut rows, row);
        thread::scope(|scope| {
            for branch in 1..4 {
                let (past, mut rows) = (&past, rows.clone());
                scope.spawn(move || {
                    let next = step(session, past, &mut rows, 1000 * branch);
                    assert_eq!(step(session, &next, &mut rows, row), cache(&rows));
                });
            }
        });
    }
    assert_eq!(past, cache(&rows));
}

#[test]
fn one_cache_may_be_both_the_past_and_the_new_rows() {
    let (session, mut rows) = (session(), vec![0]);
    let past = step(&session, &cache(&[0]), &mut rows, 1);
    let past = step(&session, &past, &mut rows, 2);
    let outputs = session.call(&[past.view(), past.view()], &mut || false).unwrap();
    assert_eq!(outputs[0], cache(&rows.repeat(2)));
}

#[test]
fn an_interrupted_call_spoils_nothing() {
    let (session, mut rows) = (session(), vec![0]);
    let past = step(&session, &cache(&[0]), &mut rows, 1);
    let past = step(&session, &past, &mut rows, 2);
    let mut checks = 0;
    let mut after_one_kernel = || {
        checks += 1;
        checks > 1
    };
    session.call(&[past.view(), cache(&[9]).view()], &mut after_one_kernel).unwrap_err();
    assert_eq!(step(&session, &past, &mut rows, 3), cache(&rows));
    assert_eq!(past, cache(&[0, 1, 2]));
}
