//! PolyDL's own experiment: one microkernel, and many ways to arrange the loops around it.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_cost::Hierarchy;
use tunesmith_ir::Numerics;
use tunesmith_schedule::Space;
use tunesmith_search::{VariantRanker, variants_around};
use tunesmith_tuner::search::{self, SpaceProblem};

use crate::measurer::{self, Measurer};
use crate::scoring::Score;
use crate::{Result, drift};

const VARIANTS: usize = 96;
const PASSES: usize = 3;

/// Times variants of the default direct convolution, and scores each ranking of them.
pub fn study(source: &Path, threads: usize) -> Result<Value> {
    let (mut task, target) = measurer::heaviest_layer(source, threads)?;
    task.func.numerics = Numerics::Exact;
    let (schedules, rng) = (Space::new(&task, &target), &mut Rng::with_seed(0));
    let centre = schedules.default_config().ok_or("no default")?;
    let problem = SpaceProblem(search::Space::new(schedules, target));
    let variants = variants_around(&problem, &centre, &target, rng).take(VARIANTS);
    let written =
        variants.filter_map(|((config, _), sizes)| Some((problem.0.schedule(&config)?, sizes)));
    let (texts, sizes): (Vec<_>, Vec<_>) = written.unzip();

    let mut measurer = Measurer::default();
    measurer.select(&task, target, texts.first().ok_or("no variant")?)?;
    let times =
        drift::times(&Vec::from_iter(texts.iter().map(String::as_str)), PASSES, &mut measurer, rng);
    let speeds =
        Vec::from_iter(times.ok_or("a variant failed")?.iter().map(|time| time.recip() as f32));
    let score = |scores: Vec<f64>| Score::of(scores.into_iter().zip(speeds.clone()).collect());
    Ok(json!({
        "chance": score(vec![0.0; sizes.len()]),
        "reuse": score(VariantRanker::Heuristic(Hierarchy::measure(target.caches)).scores(&sizes)),
        "tournament": score(VariantRanker::Tournament.scores(&sizes)),
    }))
}
