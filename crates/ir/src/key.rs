//! The hashes that identify tasks and graphs in the tuning database.

use crate::{Graph, Task};

impl Task {
    /// Returns 32 hex digits that identify the operator, the layouts of its arguments and outputs,
    /// and any candidate layouts. Names are ignored. Databases store these keys, so changing how a
    /// function prints makes their records unreachable.
    pub fn key(&self) -> String {
        let mut func = self.func.clone();
        func.canonicalize();
        let mut text = func.to_string();
        for id in func.arguments().chain(func.outputs.iter().copied()) {
            text += &format!("{}\n", self.layouts[id.0]);
        }
        for (id, layouts) in &self.candidates {
            layouts
                .iter()
                .for_each(|layout| text += &format!("{}: {layout}\n", func.tensor(*id).name));
        }
        hash(&text)
    }
}

impl Graph {
    /// Like [`Task::key`], but covers every node's function, the edges, and the values' layouts.
    pub fn key(&self) -> String {
        let mut text = String::new();
        for node in &self.nodes {
            let mut func = node.func.clone();
            func.canonicalize();
            text += &func.to_string();
            for &id in node.inputs.iter().chain(&node.outputs) {
                text += &format!("{}: {}\n", id.0, self.value(id).layout);
            }
        }
        hash(&text)
    }
}

fn hash(text: &str) -> String {
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(text.as_bytes()))
}
