//! The text form of a [`Graph`]: a line for each node.

use std::fmt;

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
            };
            writeln!(
                f,
                "    {} = {}({}){note}",
                declared(&node.outputs),
                node.name,
                named(&node.inputs)
            )?;
        }
        writeln!(f, "}}")
    }
}
