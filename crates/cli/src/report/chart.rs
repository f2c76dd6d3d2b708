//! Lines and dots on two axes, as inline SVG.

use super::escape;

const HEIGHT: f64 = 260.0;
/// Left, right, top and bottom.
const MARGINS: [f64; 4] = [58.0, 16.0, 10.0, 42.0];

pub type Point = [f64; 2];

pub struct Axis {
    label: &'static str,
    is_logarithmic: bool,
    /// On its own scale, so exponents if it is logarithmic.
    ticks: Vec<f64>,
}

impl Axis {
    /// From zero to past the greatest value.
    pub fn linear(label: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let most = values.into_iter().filter(|own| own.is_finite()).fold(1e-9, f64::max);
        let unit = 10f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|own| own * unit)
            .into_iter()
            .find(|step| most <= 6.0 * step)
            .unwrap_or(10.0 * unit);
        let ticks = (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step);
        Self { label, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// The whole powers of ten around the values.
    pub fn logarithmic(label: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let exponents: Vec<_> =
            values.into_iter().map(f64::log10).filter(|own| own.is_finite()).collect();
        let [least, most] =
            [f64::min, f64::max].map(|pick| exponents.iter().copied().reduce(pick).unwrap_or(0.0));
        let first = least.floor() as i32;
        Self {
            label,
            is_logarithmic: true,
            ticks: (first..=(most.ceil() as i32).max(first + 1)).map(f64::from).collect(),
        }
    }

    pub fn ends(&self) -> [f64; 2] {
        [self.ticks[0], self.ticks[self.ticks.len() - 1]].map(|tick| self.value_at(tick))
    }

    fn value_at(&self, tick: f64) -> f64 {
        if self.is_logarithmic { 10f64.powf(tick) } else { tick }
    }

    /// From 0 at one end to 1 at the other.
    fn share(&self, value: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let scaled = if self.is_logarithmic { value.log10() } else { value };
        ((scaled - first) / (last - first)).clamp(0.0, 1.0)
    }
}

pub struct Chart {
    width: f64,
    pub axes: [Axis; 2],
    marks: String,
}

impl Chart {
    pub fn new(width: f64, axes: [Axis; 2]) -> Self {
        Self { width, axes, marks: String::new() }
    }

    fn place(&self, [x, y]: Point) -> Point {
        let [left, right, top, bottom] = MARGINS;
        [
            left + self.axes[0].share(x) * (self.width - left - right),
            HEIGHT - bottom - self.axes[1].share(y) * (HEIGHT - top - bottom),
        ]
    }

    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = Point>) {
        let places = points.into_iter().map(|point| self.place(point));
        let places: String = places.map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
        self.marks += &format!(r#"<polyline class="{class}" points="{places}"/>"#);
    }

    /// The `title` shows when the pointer rests on it.
    pub fn dot(&mut self, class: &str, point: Point, radius: f64, title: &str) {
        let [x, y] = self.place(point);
        let title = if title.is_empty() {
            String::new()
        } else {
            format!("<title>{}</title>", escape(title))
        };
        self.marks += &format!(
            r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="{radius:.1}">{title}</circle>"#
        );
    }

    pub fn finish(self) -> String {
        let Self { width, axes: [across, up], marks } = &self;
        let [[left, bottom], [right, top]] =
            [0, 1].map(|end| self.place([across.ends()[end], up.ends()[end]]));
        let mut svg = format!(
            r#"<svg viewBox="0 0 {width} {HEIGHT}" role="img" aria-label="{} against {}">"#,
            up.label, across.label
        );
        let mut text = |[x, y]: Point, anchor: &str, turn: i32, words: &str| {
            svg += &format!(
                r#"<text transform="translate({x:.1} {y:.1}) rotate({turn})" text-anchor="{anchor}">{words}</text>"#
            );
        };
        // Rounding to f32 hides the last bits of a product like 3 × 0.1.
        let (number, mut grid) = (|value: f64| (value as f32).to_string(), String::new());
        for value in across.ticks.iter().map(|&tick| across.value_at(tick)) {
            let [x, _] = self.place([value, 1.0]);
            grid += &format!("M{x:.1} {top}V{bottom}");
            text([x, bottom + 16.0], "middle", 0, &number(value));
        }
        for value in up.ticks.iter().map(|&tick| up.value_at(tick)) {
            let [_, y] = self.place([1.0, value]);
            grid += &format!("M{left} {y:.1}H{right}");
            text([left - 6.0, y + 4.0], "end", 0, &number(value));
        }
        text([left.midpoint(right), HEIGHT - 6.0], "middle", 0, across.label);
        text([12.0, top.midpoint(bottom)], "middle", -90, up.label);
        format!(r#"{svg}<path class="grid" d="{grid}"/>{marks}</svg>"#)
    }
}
