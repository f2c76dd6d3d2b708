//! Errors that point into the source.

use ariadne::{Config, IndexType, Label, Report, ReportKind, Source};

use super::span::{BYTE_ORDER_MARK, Span};

pub(super) type Result<T> = std::result::Result<T, Error>;

/// What is wrong with a source, where, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", .help.as_ref().map(|help| format!("; {help}")).unwrap_or_default())]
pub struct Error {
    message: String,
    span: Span,
    labels: Vec<(Span, String)>,
    help: Option<String>,
}

impl Error {
    pub(super) fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.clone(), labels: Vec::new(), help: None }
    }

    /// Underlines `span`. Without any label, the error's own span is underlined.
    pub(super) fn label(mut self, span: &Span, text: impl Into<String>) -> Self {
        self.labels.push((span.clone(), text.into()));
        self
    }

    pub(super) fn help(mut self, text: impl Into<String>) -> Self {
        self.help = Some(text.into());
        self
    }

    /// If a candidate is spelled almost like `name`, suggests it ahead of any other help.
    pub(super) fn suggest<'a>(self, name: &str, candidates: impl Iterator<Item = &'a str>) -> Self {
        let distance =
            |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let scored = candidates.map(|candidate| (distance(candidate), candidate));
        match scored.min().filter(|(distance, _)| *distance <= name.len().div_ceil(2) / 2) {
            Some((_, near)) => {
                let otherwise = self.help.iter().map(|help| format!(" If not, {help}"));
                let help = format!("did you mean `{near}`?{}", otherwise.collect::<String>());
                self.help(help)
            }
            None => self,
        }
    }

    /// The error as plain text, with the lines of `text` that it concerns underlined.
    pub fn render(&self, file_name: &str, text: &str) -> String {
        let shown = text.trim_start_matches(BYTE_ORDER_MARK);
        let shift =
            |at: usize| shown.floor_char_boundary(at.saturating_sub(text.len() - shown.len()));
        let place = |span: &Span| (file_name, shift(span.start)..shift(span.end));

        let config = Config::new().with_color(false).with_index_type(IndexType::Byte);
        let mut report = Report::build(ReportKind::Error, place(&self.span))
            .with_config(config)
            .with_message(&self.message);
        report.with_helps(&self.help);
        let here = [(self.span.clone(), "here".into())];
        for (span, text) in if self.labels.is_empty() { &here[..] } else { &self.labels } {
            report.add_label(Label::new(place(span)).with_message(text));
        }
        let mut bytes = Vec::new();
        let written = report.finish().write((file_name, Source::from(shown)), &mut bytes);
        let rendered = String::from_utf8_lossy(&bytes);
        match written {
            Ok(()) if rendered.contains(file_name) => {
                rendered.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
            }
            // An empty source has no line to show.
            _ => format!("Error: {file_name}: {self}"),
        }
    }
}
