//! `bench` for a language model with a cache: a prompt, and the steps that follow it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tunesmith_compile::{Decoder, Model, Result, Tensors};
use tunesmith_engine::{NodeProfile, Session, median};

use super::Request;
use crate::output::{format_ms, milliseconds, note_all, print};
use crate::profile;

/// The requests that are timed, unless `--runs` says. One more goes before them, and compiles.
const REQUESTS: usize = 3;

/// The calls of one kind in a request.
struct Phase {
    name: &'static str,
    tokens: i64,
    /// The median time of all of them.
    time: Duration,
    /// The profile of one of them.
    nodes: Option<Vec<NodeProfile>>,
}

pub fn bench(
    model: Model,
    decoder: &Decoder,
    request: Request,
    start: Instant,
    as_json: bool,
) -> Result<()> {
    let session = Session::new(model, &decoder.options)?;
    generate(&session, decoder)?;
    let first = start.elapsed();
    let runs = request.runs.unwrap_or(REQUESTS);
    let times = (0..runs).map(|_| generate(&session, decoder)).collect::<Result<Vec<_>>>()?;
    let phase = |at: usize, name, tokens, [new, past]: [i64; 2]| -> Result<Phase> {
        let profiled = || session.profile(&decoder.inputs(new, past, None)?, request.runs);
        let seconds = median(times.iter().map(|pair| pair[at].as_secs_f64()));
        let time = Duration::from_secs_f64(seconds.expect("there is a run at least"));
        let nodes = request.profile.then(profiled).transpose()?;
        Ok(Phase { name, tokens: decoder.tokens(tokens), time, nodes })
    };
    let phases = [
        phase(0, "prompt", decoder.prompt, [decoder.prompt, 0])?,
        phase(1, "steps", Decoder::STEPS, [1, decoder.middle_past()])?,
    ];
    note_all(&session.notices());
    let threads = session.threads();
    if as_json {
        let mut all = json!({ "first_ms": milliseconds(first), "runs": runs, "threads": threads });
        phases.iter().for_each(|phase| all[phase.name] = phase.to_json());
        return print(all);
    }
    let ([prompt, steps], first) = (phases.map(|phase| phase.to_text()), format_ms(first));
    print(format!(
        "{prompt}\n{steps}\n(runs: {runs}, threads: {threads}); the first took {first} ms with loading"
    ))
}

/// The time of a prompt, and of the steps after it.
fn generate(session: &Session, decoder: &Decoder) -> Result<[Duration; 2]> {
    let timed = |inputs: Tensors, total: &mut Duration| {
        let start = Instant::now();
        session.run(&inputs).inspect(|_| *total += start.elapsed())
    };
    let [mut prompt, mut steps] = [Duration::ZERO; 2];
    let mut outputs = timed(decoder.inputs(decoder.prompt, 0, None)?, &mut prompt)?;
    for past in decoder.prompt..decoder.prompt + Decoder::STEPS {
        outputs = timed(decoder.inputs(1, past, Some(outputs))?, &mut steps)?;
    }
    Ok([prompt, steps])
}

impl Phase {
    fn rate(&self) -> f64 {
        self.tokens as f64 / self.time.as_secs_f64()
    }

    fn to_json(&self) -> Value {
        let mut result = json!({
            "tokens": self.tokens,
            "median_ms": milliseconds(self.time),
            "tokens_per_s": self.rate(),
        });
        if let Some(nodes) = &self.nodes {
            result["profile"] = profile::to_json(nodes);
        }
        result
    }

    fn to_text(&self) -> String {
        let (Self { name, tokens, .. }, rate, ms) = (self, self.rate(), format_ms(self.time));
        let table =
            self.nodes.as_ref().map_or(String::new(), |nodes| profile::to_text(nodes) + "\n\n");
        format!("{table}{name}: {rate:.1} tokens/s ({tokens} tokens, median {ms} ms)")
    }
}
