//! Draws charts of lines and dots as inline SVG, with the `plotters` library.
//!
//! `plotters` only ever sees linear axes with finite, non-empty ranges: it can loop forever on
//! others. A logarithmic axis is drawn as a linear axis of exponents, labelled with powers of ten.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;

use super::escape;

const HEIGHT: u32 = 260;
/// The most ticks on one axis.
const MAX_TICKS: usize = 8;
/// Axes reach no further than these magnitudes, so that the arithmetic for ticks stays exact
/// enough.
const SMALLEST: f64 = 1e-9;
const LARGEST: f64 = 1e12;

/// The colours `--tuned`, `--plain` and `--rule` of `style.css`, which suit light and dark pages.
/// The style sheet sets the colour of text.
pub const BLUE: RGBColor = RGBColor(0x2a, 0x78, 0xd6);
pub const GREY: RGBColor = RGBColor(0x9a, 0xa3, 0xad);
const GRID: RGBAColor = RGBAColor(0x88, 0x88, 0x88, 0.27);

/// An x and a y, in the units of the data.
pub type DataPoint = [f64; 2];

pub struct ChartAxis {
    label: &'static str,
    is_logarithmic: bool,
    /// The range that is drawn, as exponents if the axis is logarithmic.
    range: Range<f64>,
}

impl ChartAxis {
    /// An axis from zero to a little past the greatest finite value.
    pub fn linear(label: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let most = values.into_iter().filter(|value| value.is_finite()).fold(0.0, f64::max);
        let end = if most < SMALLEST { 1.0 } else { 1.05 * most.min(LARGEST) };
        Self { label, is_logarithmic: false, range: 0.0..end }
    }

    /// An axis between the whole powers of ten that enclose the positive, finite values.
    pub fn logarithmic(label: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let usable = values.into_iter().filter(|&value| value > 0.0 && value.is_finite());
        let exponents: Vec<_> =
            usable.map(|value| value.clamp(SMALLEST, LARGEST).log10()).collect();
        let [least, most] =
            [f64::min, f64::max].map(|pick| exponents.iter().copied().reduce(pick).unwrap_or(0.0));
        let start = least.floor();
        Self { label, is_logarithmic: true, range: start..most.ceil().max(start + 1.0) }
    }

    /// The values at the two ends of the axis.
    pub fn ends(&self) -> [f64; 2] {
        [self.range.start, self.range.end].map(|position| self.value_at(position))
    }

    fn value_at(&self, position: f64) -> f64 {
        if self.is_logarithmic { 10f64.powf(position) } else { position }
    }

    /// Where a value is drawn. One that is out of range goes to the nearest end, and NaN nowhere.
    fn position_of(&self, value: f64) -> Option<f64> {
        let position = if self.is_logarithmic { value.log10() } else { value };
        (!position.is_nan()).then(|| position.clamp(self.range.start, self.range.end))
    }

    /// A logarithmic axis allows at most one tick a decade, so that all fall on whole exponents.
    fn most_ticks(&self) -> usize {
        let powers = (self.range.end - self.range.start) as usize + 1;
        if self.is_logarithmic { powers.min(MAX_TICKS) } else { MAX_TICKS }
    }

    fn tick_label(&self, position: f64) -> String {
        // Rounding to f32 hides the last bits of a product like 3 × 0.1.
        (self.value_at(position) as f32).to_string()
    }
}

/// A place on the chart, as positions on its two axes.
type Position = (f64, f64);

struct Dot {
    centre: Position,
    radius: u32,
    colour: RGBAColor,
    tooltip: Option<String>,
}

/// Collects lines and dots, and then draws them.
pub struct Chart {
    width: u32,
    axes: [ChartAxis; 2],
    lines: Vec<(RGBColor, Vec<Position>)>,
    dots: Vec<Dot>,
}

impl Chart {
    pub fn new(width: u32, axes: [ChartAxis; 2]) -> Self {
        Self { width, axes, lines: Vec::new(), dots: Vec::new() }
    }

    fn position_of(&self, [x, y]: DataPoint) -> Option<Position> {
        self.axes[0].position_of(x).zip(self.axes[1].position_of(y))
    }

    pub fn line(&mut self, colour: RGBColor, points: impl IntoIterator<Item = DataPoint>) {
        let positions = points.into_iter().filter_map(|point| self.position_of(point)).collect();
        self.lines.push((colour, positions));
    }

    /// Adds a small grey dot, of which a chart may have thousands.
    pub fn dot(&mut self, point: DataPoint) {
        let dot = |centre| Dot { centre, radius: 2, colour: GREY.mix(0.45), tooltip: None };
        self.dots.extend(self.position_of(point).map(dot));
    }

    /// Adds a blue dot whose name shows when the pointer rests on it.
    pub fn named_dot(&mut self, point: DataPoint, radius: f64, name: &str) {
        let (radius, tooltip) = ((radius.round() as u32).clamp(2, HEIGHT), Some(name.to_owned()));
        let dot = |centre| Dot { centre, radius, colour: BLUE.mix(0.75), tooltip };
        self.dots.extend(self.position_of(point).map(dot));
    }

    /// The chart as an `<svg>` element for an HTML page.
    pub fn finish(self) -> String {
        let mut svg = String::new();
        let tooltips = self.draw(&mut svg).expect("drawing into a string cannot fail");
        // Inline SVG needs no namespace, and without it the page holds no URL at all.
        let [x, y] = &self.axes;
        let description = format!(r#"role="img" aria-label="{} against {}""#, y.label, x.label);
        svg.replacen(r#"xmlns="http://www.w3.org/2000/svg""#, &description, 1).replacen(
            "</svg>",
            &(tooltips + "</svg>"),
            1,
        )
    }

    /// Draws into `svg`. `plotters` has no tooltips, so this returns markup to lay over the
    /// drawing: a transparent circle with a `<title>` for each named dot.
    fn draw(&self, svg: &mut String) -> Result<String, Box<dyn Error>> {
        let [x, y] = &self.axes;
        let area = SVGBackend::with_string(svg, (self.width, HEIGHT)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(10)
            .margin_left(4)
            .margin_right(20)
            .x_label_area_size(42)
            .y_label_area_size(58)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .x_desc(x.label)
            .y_desc(y.label)
            .x_labels(x.most_ticks())
            .y_labels(y.most_ticks())
            .x_label_formatter(&|&position| x.tick_label(position))
            .y_label_formatter(&|&position| y.tick_label(position))
            .draw()?;

        let mut tooltips = String::new();
        for Dot { centre, radius, colour, tooltip } in &self.dots {
            chart.plotting_area().draw(&Circle::new(*centre, *radius, colour.filled()))?;
            if let Some(name) = tooltip.as_deref().map(escape) {
                let (cx, cy) = chart.backend_coord(centre);
                tooltips += &format!(
                    r#"<circle cx="{cx}" cy="{cy}" r="{radius}" fill-opacity="0"><title>{name}</title></circle>"#
                );
            }
        }
        for (colour, positions) in &self.lines {
            let line = PathElement::new(positions.clone(), colour.stroke_width(2));
            chart.plotting_area().draw(&line)?;
        }
        area.present()?;
        Ok(tooltips)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart_of(values: &[f64], is_logarithmic: bool) -> String {
        let axis = if is_logarithmic { ChartAxis::logarithmic } else { ChartAxis::linear };
        let mut chart = Chart::new(480, ["x", "y"].map(|label| axis(label, values.to_vec())));
        chart.line(BLUE, values.iter().map(|&value| [value, value]));
        for &value in values {
            chart.dot([value, 1.0]);
            chart.named_dot([1.0, value], value, "<b>");
        }
        chart.finish()
    }

    #[test]
    fn degenerate_data_still_gives_a_chart() {
        let odd = [0.0, -1.0, 1.0, 5e-324, 2e-9, f64::MAX, f64::INFINITY, -f64::INFINITY, f64::NAN];
        let pairs = odd.iter().flat_map(|&a| odd.map(|b| vec![a, b]));
        for values in pairs.chain([Vec::new()]) {
            for is_logarithmic in [false, true] {
                let svg = chart_of(&values, is_logarithmic);
                assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"));
                for stray in ["NaN", "inf", "http", "<b>"] {
                    assert!(!svg.contains(stray), "{stray} for {values:?}");
                }
            }
        }
    }

    #[test]
    fn logarithmic_ticks_are_powers_of_ten_and_names_are_tooltips() {
        let svg = chart_of(&[0.3, 70.0], true);
        let ticks: Vec<f64> = svg.lines().filter_map(|line| line.parse().ok()).collect();
        assert_eq!(ticks, [0.1, 1.0, 10.0, 100.0].repeat(2));
        assert_eq!(svg.matches("<title>&lt;b&gt;</title>").count(), 2);
    }
}
