//! The hashes that identify tasks and graphs in the tuning database.

use crate::{Graph, Task};

impl Task {
    /// 32 hex digits that identify the operator, the layouts of its ends, and any candidates.
    /// Names do not count. Databases keep these, so a change to the printed form orphans records.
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
    /// Like [`Task::key`], for the nodes' functions, how they are joined, and the layouts between.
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
