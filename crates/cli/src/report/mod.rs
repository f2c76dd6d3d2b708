//! One self-contained HTML page about a model's tuning. It has no scripts, and fetches nothing.

mod chart;
mod data;
mod history;
mod sections;

use tunesmith_compile::{Model, Options, Result};

use self::data::ReportData;

pub fn page(model: Model, options: &Options) -> Result<String> {
    let data = ReportData::measure(model, options)?;
    let (name, style) = (escape(&data.name), include_str!("style.css"));
    let body = [
        sections::summary,
        sections::curve,
        sections::layers,
        sections::scatters,
        sections::schedules,
    ];
    let body = body.map(|section| section(&data)).join("\n");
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
