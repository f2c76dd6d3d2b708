//! The text form of a [`Graph`]: a line for each node, and then its regions.

use std::fmt;

use super::region::{Branch, Carried, Region, RegionKind, Slices, Trips};
use super::{Graph, Value, ValueId};
use crate::Numerics;
use crate::print::commas;

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let constant = if self.data.is_some() { "const " } else { "" };
        write!(f, "{}: {constant}{}{:?}", self.name, self.dtype, self.shape)?;
        if !self.layout.is_row_major() {
            write!(f, " layout({})", self.layout)?;
        }
        Ok(())
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let declared = |ids: &[ValueId]| commas(ids.iter().map(|&id| self.value(id)));
        let named = |ids: &[ValueId]| commas(ids.iter().map(|&id| &self.value(id).name));
        writeln!(f, "graph({}) -> {} {{", declared(&self.inputs), named(&self.outputs))?;
        for node in &self.nodes {
            let note = match node.func.numerics {
                Numerics::Exact => "  # exact",
                Numerics::Direct => "  # direct sums",
                Numerics::Guarded | Numerics::Loose => "",
                Numerics::Tf32 => "  # tf32",
            };
            writeln!(
                f,
                "    {} = {}({}){note}",
                declared(&node.outputs),
                node.name,
                named(&node.inputs)
            )?;
        }
        self.regions.iter().try_for_each(|region| self.write_region(f, region, 1))?;
        writeln!(f, "}}")
    }
}

impl Graph {
    fn write_region(&self, f: &mut fmt::Formatter, region: &Region, depth: usize) -> fmt::Result {
        let (name, declared) = (|id| &self.value(id).name, |id| self.value(id));
        let captures = region.captures.iter();
        let mut lines = Vec::from_iter(captures.map(|it| format!("reads {}", name(it.outer))));
        let head = match &region.kind {
            RegionKind::Loop(this) => {
                lines.extend(this.counter.map(|id| format!("counts {}", declared(id))));
                lines.extend(this.condition.map(|[initial, next]| {
                    format!("while {}, then {}", name(initial), name(next))
                }));
                for &Carried { initial, current, next, last } in &this.carried {
                    let [from, through, to] = [initial, next, last].map(name);
                    let current = declared(current);
                    lines.push(format!("carries {current} from {from} through {through} to {to}"));
                }
                let order = |backwards| if backwards { ", backwards" } else { "" };
                for &Slices { whole, slice, backwards } in &this.scanned {
                    let (whole, slice) = (name(whole), declared(slice));
                    lines.push(format!("scans {whole} as {slice}{}", order(backwards)));
                }
                for &Slices { whole, slice, backwards } in &this.stacked {
                    let (whole, slice) = (declared(whole), name(slice));
                    lines.push(format!("stacks {slice} as {whole}{}", order(backwards)));
                }
                match this.trips {
                    Trips::Size(trips) => format!("loop {}, {trips} trips", region.name),
                    Trips::Value(trips) => format!("loop {}, {} trips", region.name, name(trips)),
                    Trips::Unlimited => format!("loop {}", region.name),
                }
            }
            RegionKind::Branch(Branch { condition, arms, results }) => {
                for (at, &result) in results.iter().enumerate() {
                    let [no, yes] = arms.each_ref().map(|arm| name(arm.results[at]));
                    lines.push(format!("gives {} as {yes}, or else {no}", declared(result)));
                }
                format!("branch {}, if {}", region.name, name(*condition))
            }
        };
        let indent = "    ".repeat(depth);
        writeln!(f, "{indent}{head} {{")?;
        lines.iter().try_for_each(|line| writeln!(f, "{indent}    {line}"))?;
        region.children().iter().try_for_each(|child| self.write_region(f, child, depth + 1))?;
        writeln!(f, "{indent}}}")
    }
}
