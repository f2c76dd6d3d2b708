//! The rows of `bench --profile`.

use std::time::Duration;

use serde_json::{Value, json};
use tunesmith_engine::NodeProfile;
use tunesmith_ir::Layout;

use crate::output::{format_ms, format_shape, gflops, milliseconds, table};

/// A row of the profile: either a node's own kernels, or one of its layout conversions.
struct Row<'a> {
    node: &'a NodeProfile,
    name: String,
    conversion: bool,
    kernels: Vec<&'a (String, Duration)>,
}

impl Row<'_> {
    fn time(&self) -> Duration {
        self.kernels.iter().map(|(_, time)| *time).sum()
    }

    fn shape(&self) -> Option<&[i64]> {
        (!self.conversion).then_some(&self.node.shape)
    }

    /// The fraction of the roofline's speed that the node reaches.
    fn of_roofline(&self) -> Option<f64> {
        (!self.conversion && !self.time().is_zero())
            .then(|| self.node.roofline.div_duration_f64(self.time()))
    }

    fn gflops(&self) -> Option<f64> {
        (!self.conversion).then(|| gflops(self.node.flops, self.time()))
    }
}

/// A node's rows, in the order that they start to run.
fn rows(node: &NodeProfile) -> Vec<Row<'_>> {
    let mut rows: Vec<Row> = Vec::new();
    for kernel in &node.kernels {
        let conversion = kernel.0.ends_with(Layout::CONVERTED);
        if let Some(main_row) = rows.iter_mut().find(|row| !conversion && !row.conversion) {
            main_row.kernels.push(kernel);
        } else {
            let name =
                if conversion { format!("{}: {}", node.name, kernel.0) } else { node.name.clone() };
            rows.push(Row { node, name, conversion, kernels: vec![kernel] });
        }
    }
    rows
}

/// Returns a function that gives a time as a fraction of all the nodes' time.
fn share_of(nodes: &[NodeProfile]) -> impl Fn(Duration) -> f64 {
    let total: Duration = nodes.iter().map(NodeProfile::time).sum();
    move |time| if total.is_zero() { 0.0 } else { time.div_duration_f64(total) }
}

pub fn to_json(nodes: &[NodeProfile]) -> Value {
    let share = share_of(nodes);
    let rows = nodes.iter().flat_map(rows).map(|row| {
        let kernels = row.kernels.iter();
        let kernels =
            kernels.map(|(name, time)| json!({ "name": name, "ms": milliseconds(*time) }));
        json!({
            "name": row.name,
            "conversion": row.conversion,
            "shape": row.shape(),
            "schedule": row.node.origin.to_string(),
            "ms": milliseconds(row.time()),
            "share": share(row.time()),
            "gflops": row.gflops().unwrap_or(0.0),
            "of_roofline": row.of_roofline(),
            "kernels": kernels.collect::<Value>(),
        })
    });
    rows.collect()
}

/// A line for each row, and one for each of its kernels if it has several.
pub fn to_text(nodes: &[NodeProfile]) -> String {
    let (share, none, mut lines) = (share_of(nodes), String::new, Vec::new());
    let percent = |time| format!("{:.1}%", 100.0 * share(time));
    for row in nodes.iter().flat_map(rows) {
        let shape = row.shape().map_or_else(none, format_shape);
        let origin = if row.conversion { "conversion".into() } else { row.node.origin.to_string() };
        let (time, rate) =
            (row.time(), row.gflops().map_or_else(none, |rate| format!("{rate:.1}")));
        let of_roofline =
            row.of_roofline().map_or_else(none, |share| format!("{:.0}%", 100.0 * share));
        lines.push([row.name, shape, origin, format_ms(time), percent(time), rate, of_roofline]);
        let kernels = row.kernels.iter().filter(|_| row.kernels.len() > 1);
        lines.extend(kernels.map(|(name, time)| {
            [format!("  {name}"), none(), none(), format_ms(*time), percent(*time), none(), none()]
        }));
    }
    table(["node", "output", "schedule", "ms", "share", "GFLOP/s", "of roofline"], 3, lines)
}

#[cfg(test)]
mod tests {
    use tunesmith_compile::{Model, Options};
    use tunesmith_engine::Session;

    use super::*;

    #[test]
    fn conversions_are_rows_of_their_own() {
        let options = Options::default().without_records();
        let session =
            Session::new(Model::from_einsum("i->", &[&[8000]]).unwrap(), &options).unwrap();
        let mut nodes = session.profile(&session.random_inputs(0).unwrap(), Some(1)).unwrap();
        assert!(!nodes[0].roofline.is_zero());
        let kernels = [("X0.converted", 1), ("T", 2), ("Y", 3), ("Y.converted", 2)];
        nodes[0].kernels = kernels.map(|(name, s)| (name.into(), Duration::from_secs(s))).into();

        let rows = to_json(&nodes);
        let rows = rows.as_array().unwrap().iter();
        let rows = rows.map(|row| json!([row["name"], row["conversion"], row["ms"], row["share"]]));
        let expected = json!([
            ["einsum: X0.converted", true, 1000.0, 0.125],
            ["einsum", false, 5000.0, 0.625],
            ["einsum: Y.converted", true, 2000.0, 0.25],
        ]);
        assert_eq!(rows.collect::<Value>(), expected);
        let text = to_text(&nodes);
        let marked: Vec<_> = text.lines().map(|line| line.contains("conversion")).collect();
        assert_eq!(marked, [false, true, false, false, false, true], "{text}");
    }
}
