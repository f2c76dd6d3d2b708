//! Names by position, so that equal operators print alike whatever they were called.

use crate::{Func, Graph, Role, Task, TensorId};

impl Func {
    /// Names inputs `X0`.., constants `W0`.., temporaries `T0`.., outputs `Y0`.., output axes
    /// `i`, `j`.. and other axes `r`, `s`... Nothing is reordered.
    pub fn canonicalize(&mut self) {
        self.name = "f".into();
        let (inputs, constants) =
            self.arguments().partition(|&id| self.tensor(id).role == Role::Input);
        let computed = self.stages.iter().map(|stage| stage.output);
        let temporaries: Vec<TensorId> = computed.filter(|id| !self.outputs.contains(id)).collect();
        let groups = [&inputs, &constants, &temporaries, &self.outputs];
        for (letter, group) in "XWTY".chars().zip(groups) {
            for (number, id) in group.iter().enumerate() {
                self.tensors[id.0].name = format!("{letter}{number}");
            }
        }
        for stage in &mut self.stages {
            let (outer, inner) = stage.axes.split_at_mut(self.tensors[stage.output.0].shape.len());
            for (letters, axes) in [("ijklmnopq", outer), ("rstuvwxyz", inner)] {
                for (number, axis) in axes.iter_mut().enumerate() {
                    axis.name = match letters.get(number..=number) {
                        Some(letter) => letter.into(),
                        None => format!("{}{number}", &letters[..1]),
                    };
                }
            }
        }
    }
}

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
