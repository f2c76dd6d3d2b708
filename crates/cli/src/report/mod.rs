//! One self-contained HTML page about a model's tuning. It has no scripts, and fetches nothing.

mod chart;
mod data;
mod history;
mod sections;

use tunesmith_compile::{Model, Options, Result};
use tunesmith_tuner::sizes::{DimSizes, label};

use self::data::ReportData;

/// `points` has the sizes to show. If there is only one, `options` must have it too.
pub fn page(model: Model, options: &Options, points: &[DimSizes]) -> Result<String> {
    let (name, style) = (escape(model.name()), include_str!("style.css"));
    let body = match points {
        [_] => sections::all(&ReportData::measure(model, options)?),
        _ => {
            let measure = |point: &DimSizes| {
                let mut options = options.clone();
                options.dims.extend(point.clone());
                let data = ReportData::measure(model.clone(), &options);
                Ok((label(point), data.map_err(|error| error.within(label(point)))?))
            };
            sections::sizes(&points.iter().map(measure).collect::<Result<Vec<_>>>()?)
        }
    };
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: Tunesmith</title>
<style>{style}</style>
<h1>{name}</h1>
{body}
</html>
"#
    ))
}

/// Escapes text for HTML. All text from a model or a record must go through this.
fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    entities.iter().fold(text.to_owned(), |text, (sign, entity)| text.replace(*sign, entity))
}
