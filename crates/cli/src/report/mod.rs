//! One self-contained HTML page about a model's tuning. It has no scripts, and fetches nothing.

mod chart;
mod facts;
mod history;
mod sections;

use tunesmith_compile::{Model, Options, Result};

use self::facts::Facts;

pub fn page(model: Model, options: &Options) -> Result<String> {
    let facts = Facts::measure(model, options)?;
    let (name, style) = (escape(&facts.name), include_str!("style.css"));
    let body = [
        sections::summary,
        sections::curve,
        sections::layers,
        sections::scatters,
        sections::schedules,
    ];
    let body = body.map(|section| section(&facts)).join("\n");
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

/// For all that comes from a model or a record.
fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    entities.iter().fold(text.to_owned(), |text, (sign, entity)| text.replace(*sign, entity))
}
