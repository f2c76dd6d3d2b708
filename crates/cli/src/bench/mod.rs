//! `bench`.

mod generation;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tunesmith_compile::{Decoder, Dim, Model, Options, Result, TensorInfo, Tensors};
use tunesmith_engine::{NodeProfile, Session};
use tunesmith_tuner::sizes::{DimSizes, label};

use crate::args::{ModelArgs, SharedArgs};
use crate::output::{format_ms, milliseconds, note_all, print};
use crate::profile;

/// What to measure.
#[derive(Clone, Copy)]
pub struct Request {
    pub runs: Option<usize>,
    pub profile: bool,
}

pub fn bench(source: &ModelArgs, request: Request, shared: &SharedArgs) -> Result<()> {
    let start = Instant::now();
    let points = shared.points()?;
    let (model, options) = source.open(shared)?;
    if points.len() > 1 {
        return bench_each_size(&model, &options, &points, request, start, shared.json);
    }
    if let Some(decoder) = Decoder::of(&model, &options) {
        return generation::bench(model, &decoder, request, start, shared.json);
    }
    let session = Session::new(model, &options)?;
    let loading = start.elapsed();
    let inputs = session.inputs_of(&options)?;
    session.require_end(&inputs, &options)?;
    let measured = Measurement::take(&session, &inputs, request, loading)?;
    note_all(&session.notices());
    if shared.json { print(measured.to_json()) } else { print(measured.to_text("")) }
}

/// Times one session at each size in turn, as a server would meet them.
fn bench_each_size(
    model: &Model,
    options: &Options,
    points: &[DimSizes],
    request: Request,
    mut start: Instant,
    as_json: bool,
) -> Result<()> {
    let inputs: Vec<_> = model.inputs(options)?.iter().map(TensorInfo::declared).collect();
    let follows_inputs = |name: &String| {
        let mut dims = inputs.iter().flat_map(|input| input.shape.iter().flatten());
        dims.any(|dim| matches!(dim, Dim::Named(named) if named == name))
    };
    let width = points.iter().map(|point| label(point).chars().count()).max().unwrap_or(0);
    let (mut latest, mut entries, mut said) = (None, Vec::new(), Vec::new());
    for point in points {
        // No call can change a dimension that only a formula's weights have, so each size of such a
        // dimension needs another session.
        let (open, fixed): (DimSizes, DimSizes) =
            point.clone().into_iter().partition(|(name, _)| follows_inputs(name));
        let session = match latest.take().filter(|(dims, _)| *dims == fixed) {
            Some((_, session)) => session,
            None => {
                let mut options = options.clone();
                options.dims.extend(fixed.clone());
                Session::new(model.clone(), &options)?
            }
        };
        let opening = start.elapsed();
        let measure = || {
            let inputs = match options.inputs.is_empty() {
                true => session.random_inputs_at(&open, options.seed)?,
                false => session.inputs_of(options)?,
            };
            // The first call at a size compiles its plan.
            let first_call = Instant::now();
            session.run_to_end(&inputs, options)?;
            Measurement::take(&session, &inputs, request, opening + first_call.elapsed())
        };
        let measured = measure().map_err(|error| error.within(label(point)))?;

        let mut notices = session.notices();
        notices.retain(|notice| !said.contains(notice));
        note_all(&notices);
        said.extend(notices);
        if as_json {
            let mut entry = measured.to_json();
            entry["dims"] = json!(point);
            entries.push(entry);
        } else {
            print(measured.to_text(&format!("{:width$}  ", label(point))))?;
        }
        (latest, start) = (Some((fixed, session)), Instant::now());
    }
    if as_json { print(json!({ "sizes": entries })) } else { Ok(()) }
}

/// The times of one model at one size.
struct Measurement {
    median: Duration,
    min: Duration,
    p90: Duration,
    loading: Duration,
    runs: usize,
    threads: usize,
    on_device: Option<Duration>,
    nodes: Option<Vec<NodeProfile>>,
}

impl Measurement {
    fn take(
        session: &Session,
        inputs: &Tensors,
        request: Request,
        loading: Duration,
    ) -> Result<Self> {
        let mut times = session.bench(inputs, request.runs)?;
        times.sort_unstable();
        let runs = times.len();
        Ok(Self {
            median: (times[runs / 2] + times[(runs - 1) / 2]) / 2,
            min: times[0],
            p90: times[(runs * 9).div_ceil(10) - 1],
            loading,
            runs,
            threads: session.threads(),
            on_device: session.device_time(inputs, request.runs)?,
            nodes: request.profile.then(|| session.profile(inputs, request.runs)).transpose()?,
        })
    }

    fn to_json(&self) -> Value {
        let mut result = json!({
            "median_ms": milliseconds(self.median),
            "min_ms": milliseconds(self.min),
            "p90_ms": milliseconds(self.p90),
            "load_ms": milliseconds(self.loading),
            "runs": self.runs,
            "threads": self.threads,
        });
        if let Some(time) = self.on_device {
            result["device_ms"] = json!(milliseconds(time));
        }
        if let Some(nodes) = &self.nodes {
            result["profile"] = profile::to_json(nodes);
        }
        result
    }

    /// The profile, if there is one, and then a line that starts with `prefix`.
    fn to_text(&self, prefix: &str) -> String {
        let Self { runs, threads, .. } = self;
        let table =
            self.nodes.as_ref().map_or(String::new(), |nodes| profile::to_text(nodes) + "\n\n");
        let [median, min, p90, loading] =
            [self.median, self.min, self.p90, self.loading].map(format_ms);
        let place = self.on_device.map_or(format!("threads: {threads}"), |time| {
            format!("kernels alone: {} ms", format_ms(time))
        });
        format!(
            "{table}{prefix}median {median} ms, min {min} ms, p90 {p90} ms \
             (runs: {runs}, {place}); loaded in {loading} ms"
        )
    }
}
