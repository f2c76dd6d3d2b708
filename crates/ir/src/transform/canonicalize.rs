//! Renames tensors and axes by position, so that operators that differ only in names print alike.

use crate::{Func, Role, TensorId};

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
