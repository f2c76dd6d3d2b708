//! Writes each section of the report as HTML.

use std::time::Duration;

use super::chart::{BLUE, Chart, ChartAxis, DataPoint, GREY};
use super::data::{LayerData, ReportData};
use super::escape;
use crate::output::{format_ms, format_shape};

const WIDE: u32 = 1000;
const NARROW: u32 = 480;
const CLOCK: &str = "seconds of tuning";

fn ms(seconds: f64) -> String {
    format_ms(Duration::from_secs_f64(seconds))
}

fn section(title: &str, note: &str, body: &str) -> String {
    format!(r#"<section><h2>{title}</h2><p class="note">{note}</p>{body}</section>"#)
}

impl LayerData {
    fn gflops(&self, seconds: f64) -> f64 {
        if seconds > 0.0 { self.flops / seconds / 1e9 } else { 0.0 }
    }

    /// One node's seconds at a moment of the tuning. The machine's speed differs between runs, so
    /// each winner's time is scaled by what the last winner takes now, and capped at what the
    /// default takes now.
    fn seconds_at(&self, clock: f64) -> f64 {
        let winners = &self.history.winners;
        match (winners.iter().rfind(|&&[found, _]| found <= clock), winners.last()) {
            (Some(then), Some(last)) => {
                (self.seconds[1] * then[1] / last[1]).min(self.seconds[0].max(self.seconds[1]))
            }
            (None, Some(_)) => self.seconds[0],
            _ => self.seconds[1],
        }
    }
}

/// Every section about one size.
pub fn all(data: &ReportData) -> String {
    [summary, curve, layers, scatters, schedules].map(|section| section(data)).join("\n")
}

/// A table of the labelled sizes, and then each one's sections, folded away.
pub fn sizes(sizes: &[(String, ReportData)]) -> String {
    let row = |name: &str, [before, after]: [f64; 2]| {
        let cells =
            [escape(name), ms(before), ms(after), format!("{:.2}×", speedup(before, after))];
        format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))
    };
    let total = [0, 1].map(|side| sizes.iter().map(|(_, data)| data.total[side]).sum());
    let rows = sizes.iter().map(|(label, data)| row(label, data.total));
    let rows: String = rows.chain([row("total", total)]).collect();
    let header = ["size", "untuned ms", "ms", "speedup"].join("</th><th>");
    let table = format!("<table class=\"sizes\"><tr><th>{header}</th></tr>\n{rows}</table>");
    let details = sizes.iter().map(|(label, data)| {
        format!(
            "<details class=\"size\"><summary>{}</summary>{}</details>\n",
            escape(label),
            all(data)
        )
    });
    let note = "The time of one call at each size. Open a size below for its details.";
    section("Sizes", note, &table) + &details.collect::<String>()
}

fn speedup(before: f64, after: f64) -> f64 {
    if after > 0.0 { before / after } else { 1.0 }
}

fn summary(data: &ReportData) -> String {
    let ([before, after], seconds) = (data.total, data.tuning_seconds);
    let trials: usize = data.layers.iter().map(|layer| layer.history.trials).sum();
    format!(
        r#"<p class="headline"><b>{} ms</b> a call, from {} ms untuned: {:.2}× as fast</p>
<p class="note">{trials} trials on record, over {seconds} s. {}. Times are sums of kernels, measured when this page was made.</p>"#,
        ms(after),
        ms(before),
        speedup(before, after),
        escape(&data.machine),
    )
}

/// Turns points into a step curve: each value holds until the next, and the last until `end`.
fn steps(points: &[DataPoint], end: f64) -> Vec<DataPoint> {
    let ends = points.iter().skip(1).map(|point| point[0]).chain([end]);
    points.iter().zip(ends).flat_map(|(&point, end)| [point, [end, point[1]]]).collect()
}

fn curve(data: &ReportData) -> String {
    if data.tuning_seconds == 0.0 {
        return section(
            "Tuning",
            "Nothing is on record for this device. <code>tunesmith tune</code> changes that.",
            "",
        );
    }
    let changes =
        data.layers.iter().flat_map(|layer| &layer.history.winners).map(|&[clock, _]| clock);
    let mut clocks: Vec<_> = changes.chain([0.0]).collect();
    clocks.sort_by(f64::total_cmp);
    clocks.dedup();
    let latency = |clock| {
        data.layers.iter().map(|layer| 1e3 * layer.count as f64 * layer.seconds_at(clock)).sum()
    };
    let points: Vec<_> = clocks.into_iter().map(|clock| [clock, latency(clock)]).collect();
    let axes = [
        ChartAxis::linear(CLOCK, [data.tuning_seconds]),
        ChartAxis::linear("ms a call", points.iter().map(|&[_, ms]| ms)),
    ];
    let mut chart = Chart::new(WIDE, axes);
    chart.line(BLUE, steps(&points, data.tuning_seconds));
    section(
        "Tuning",
        "The model's time as winners were found, scaled to today's times. Pauses between runs are left out.",
        &chart.finish(),
    )
}

fn layers(data: &ReportData) -> String {
    let totals = |layer: &LayerData| layer.seconds.map(|seconds| seconds * layer.count as f64);
    let longest = data.layers.iter().flat_map(totals).fold(f64::MIN_POSITIVE, f64::max);
    let row = |layer: &LayerData| {
        let [plain, tuned] = totals(layer).map(|seconds| 100.0 * seconds / longest);
        let cells = [
            escape(&layer.name),
            format_shape(&layer.shape),
            layer.origin.to_string(),
            layer.count.to_string(),
            ms(layer.seconds[0]),
            ms(layer.seconds[1]),
            format!("{:.1}", layer.gflops(layer.seconds[1])),
            format!(
                r#"<div class="bar" style="width:{plain:.1}%"></div><div class="bar tuned" style="width:{tuned:.1}%"></div>"#
            ),
        ];
        format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))
    };
    let header =
        ["layer", "output", "schedule", "count", "untuned ms", "ms", "GFLOP/s", "all its nodes"]
            .join("</th><th>");
    let rows: String = data.layers.iter().map(row).collect();
    let note = "Like nodes share a row. Grey is untuned, and blue is now.";
    section("Layers", note, &format!("<table><tr><th>{header}</th></tr>\n{rows}</table>"))
}

fn scatters(data: &ReportData) -> String {
    format!(r#"<div class="pair">{}{}</div>"#, roofline(data), predictions(data))
}

fn roofline(data: &ReportData) -> String {
    let place = |layer: &LayerData| {
        [layer.flops / layer.bytes.max(1) as f64, layer.gflops(layer.seconds[1])]
    };
    let shown: Vec<_> = data
        .layers
        .iter()
        .map(|layer| (layer, place(layer)))
        .filter(|&(_, [_, gflops])| gflops > 0.0)
        .collect();
    let knees = data.bandwidths.map(|bandwidth| data.peak / bandwidth);
    let x_axis = ChartAxis::logarithmic(
        "operations for each byte",
        shown.iter().map(|&(_, [intensity, _])| intensity).chain(knees),
    );
    let [least, most] = x_axis.ends();
    let (peak, floor) = (data.peak / 1e9, least * data.bandwidths[1] / 1e9);
    let y_axis = ChartAxis::logarithmic(
        "GFLOP/s",
        shown.iter().map(|&(_, [_, gflops])| gflops).chain([peak, floor]),
    );
    let mut chart = Chart::new(NARROW, [x_axis, y_axis]);
    for knee in knees {
        chart.line(GREY, [[least, peak * least / knee], [knee, peak], [most, peak]]);
    }
    for (layer, point) in shown {
        let share = layer.count as f64 * layer.seconds[1] / data.total[1];
        chart.named_dot(point, 3.0 + 12.0 * share.sqrt(), &layer.name);
    }
    let note = "Larger dots take more of the time. The slopes are the cache's and the memory's. Winograd's algorithm can pass the roof.";
    section("Roofline", note, &chart.finish())
}

fn predictions(data: &ReportData) -> String {
    let points = data.layers.iter().filter(|layer| layer.flops > 0.0).flat_map(|layer| {
        let trials = layer.history.sample.iter();
        trials.filter_map(|trial| Some([layer.flops / trial.cycles?, layer.gflops(trial.seconds)]))
    });
    let points: Vec<_> = points.collect();
    let axis = |label, at: usize| {
        ChartAxis::linear(label, points.iter().map(|point| point[at]).chain([1.0]))
    };
    let mut chart =
        Chart::new(NARROW, [axis("predicted operations a cycle", 0), axis("measured GFLOP/s", 1)]);
    points.iter().for_each(|&point| chart.dot(point));
    let note = "A dot for each trial. The prediction is the one made before any trial, which the search then corrects.";
    section("Predicted and measured", note, &chart.finish())
}

fn schedules(data: &ReportData) -> String {
    let entry = |layer: &LayerData| {
        let (name, schedule, history) =
            (escape(&layer.name), escape(&layer.schedule), &layer.history);
        let speed = |[clock, seconds]: DataPoint| [clock, layer.gflops(seconds)];
        let trials: Vec<_> =
            history.sample.iter().map(|trial| speed([trial.clock, trial.seconds])).collect();
        let winners: Vec<_> = history.winners.iter().copied().map(speed).collect();
        let y_axis =
            ChartAxis::linear("GFLOP/s", trials.iter().chain(&winners).map(|point| point[1]));
        let mut chart =
            Chart::new(NARROW, [ChartAxis::linear(CLOCK, [data.tuning_seconds]), y_axis]);
        trials.iter().for_each(|&point| chart.dot(point));
        chart.line(BLUE, steps(&winners, data.tuning_seconds));
        let chart =
            if trials.is_empty() || layer.flops == 0.0 { String::new() } else { chart.finish() };
        format!(
            "<details><summary>{name}: {}, {} trials</summary><div class=\"pair\"><pre>{schedule}</pre><div>{chart}</div></div></details>\n",
            layer.origin, history.trials
        )
    };
    let note = "Each layer's schedule, and its trials and winners over time.";
    section("Schedules", note, &data.layers.iter().map(entry).collect::<String>())
}
