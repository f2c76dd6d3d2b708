//! The library's promises about sessions.

use std::sync::atomic::AtomicBool;
use std::thread;

use tunesmith::{Event, Model, Options, Session, Tensor, Tensors, TuneOptions};

/// Two products with a tensor between them, weights computed at load, and two outputs.
const LAYERS: &str = "def layers(X: f32[7, 16], W: const f32[16, 16]) -> H, Y {
    V[k, j] = 2 * W[j, k]
    H[i, j] = sum[k](X[i, k] * W[k, j])
    T[i, j] = sum[k](H[i, k] * V[k, j])
    Y[i] = sum[j](T[i, j] * T[i, j])
}";

fn filled(shape: &[i64], value: f32) -> Tensor {
    Tensor::new(shape, vec![value; shape.iter().product::<i64>() as usize]).unwrap()
}

fn options() -> Options {
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(2));
    options.inputs =
        [("X".into(), filled(&[7, 16], 0.0)), ("W".into(), filled(&[16, 16], 0.25))].into();
    options
}

fn session() -> Session {
    Session::new(Model::from_formula(LAYERS).unwrap(), &options()).unwrap()
}

#[test]
fn threads_that_share_a_session_get_their_own_answers() {
    let session = &session();
    thread::scope(|scope| {
        for x in [1.0, 2.0, 3.0, 4.0] {
            scope.spawn(move || {
                for _ in 0..50 {
                    let outputs = session.run(&[("X".into(), filled(&[7, 16], x))].into()).unwrap();
                    assert_eq!(outputs["H"], filled(&[7, 16], 4.0 * x));
                    assert_eq!(outputs["Y"], filled(&[7], 16.0 * (32.0 * x).powi(2)));
                }
            });
        }
    });
}

#[test]
fn a_run_into_given_buffers_allocates_nothing() {
    let (session, x) = (session(), filled(&[7, 16], 1.0));
    let (mut h, mut y) = ([0f32; 7 * 16], [0f32; 7]);
    let mut outputs = [bytemuck::cast_slice_mut(&mut h), bytemuck::cast_slice_mut(&mut y)];
    let counted =
        allocation_counter::measure(|| session.run_into(&[x.bytes()], &mut outputs).unwrap());
    assert_eq!((counted.count_total, y), (0, [16384.0; 7]));
}

#[test]
fn wrong_inputs_and_buffers_are_refused() {
    let (session, x) = (session(), filled(&[7, 16], 1.0));
    for inputs in [Tensors::new(), [("X".into(), filled(&[16, 7], 1.0))].into(), options().inputs] {
        assert!(session.run(&inputs).unwrap_err().is_refusal());
    }
    assert!(session.run_into(&[x.bytes()], &mut [&mut [], &mut []]).unwrap_err().is_refusal());
}

#[test]
fn tuning_reports_progress_and_obeys_its_stop_flag() {
    let mut tuning = TuneOptions::default();
    (tuning.budget, tuning.workers[0][0]) = (None, env!("CARGO_BIN_EXE_tunesmith").into());
    let stop = AtomicBool::new(false);
    let report = tunesmith::tune(
        Model::from_formula(LAYERS).unwrap(),
        &options(),
        &tuning,
        &stop,
        |event| {
            let Event::Progress(progress) = event else { panic!("{event:?}") };
            assert!(progress.best <= progress.before);
            stop.store(progress.trials >= 10, std::sync::atomic::Ordering::Relaxed);
        },
    );
    assert_eq!(report.unwrap().trials, 10);
}

#[test]
fn tuning_keeps_no_schedule_that_changes_the_outputs_for_the_given_inputs() {
    use tunesmith::{Event, Schedules, TuneOptions, tune};

    let notices = |first: f32| {
        // In order, the ones vanish beside a large first term. In vector lanes most do not.
        let elements = [vec![first], vec![1.0; 62], vec![-first]].concat();
        let (mut options, mut tuning) = (Options::default(), TuneOptions::default());
        options.database = None;
        options.inputs.insert("X".into(), Tensor::new(&[64], elements).unwrap());
        options.schedules = Some("Y: unroll r".parse::<Schedules>().unwrap());
        (tuning.trials, tuning.workers[0][0]) = (Some(0), env!("CARGO_BIN_EXE_tunesmith").into());
        let model = Model::from_formula("def f(X: f32[64]) -> Y { Y[] = sum[r](X[r]) }").unwrap();
        let mut notices = Vec::new();
        let hear =
            |event| notices.extend(if let Event::Notice(text) = event { Some(text) } else { None });
        tune(model, &options, &tuning, &false.into(), hear).unwrap();
        notices.concat()
    };
    assert_eq!(notices(1.0), "");
    assert!(notices(1e8).contains("not kept: on the given inputs they change the output `Y`"));
}

#[test]
fn a_searcher_that_repeats_itself_ends_and_a_predictor_may_talk_nonsense() {
    use tunesmith::search::{Predictor, Searcher};
    use tunesmith::{CostModel, Search};

    struct Stubborn(Vec<Vec<u16>>);
    impl Searcher for Stubborn {
        fn ask(&mut self, _: usize) -> Vec<Vec<u16>> {
            self.0.clone()
        }
        fn tell(&mut self, config: &[u16], seconds: Option<f64>) {
            assert_eq!(seconds.is_none(), config.is_empty());
        }
    }
    impl Predictor for Stubborn {
        fn fit(&mut self, features: &[&[f32]], seconds: &[Option<f64>]) {
            assert!(!features.is_empty() && features.len() == seconds.len());
        }
        fn predict(&self, _: &[&[f32]]) -> Vec<f64> {
            vec![f64::NAN, -1.0, 0.0]
        }
    }

    let trials = |search, cost_model| {
        let mut tuning = TuneOptions::default();
        (tuning.search, tuning.cost_model, tuning.trials) = (search, cost_model, Some(30));
        tuning.workers[0][0] = env!("CARGO_BIN_EXE_tunesmith").into();
        let model = Model::from_formula(
            "def f(A: f32[32, 32]) -> Y { Y[i, j] = sum[k](A[i, k] * A[k, j]) }",
        );
        let mut options = Options::default();
        options.database = None;
        tunesmith::tune(model.unwrap(), &options, &tuning, &false.into(), drop).unwrap().trials
    };
    let repeating = Search::own(|space| {
        let point = space.starting_points(1).remove(0);
        Stubborn(vec![point.clone(), Vec::new(), point])
    });
    assert_eq!(trials(repeating, CostModel::Trees), 1);
    assert_eq!(trials(Search::Anneal, CostModel::own(|_| Stubborn(Vec::new()))), 30);
}
