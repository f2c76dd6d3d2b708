//! Shrinks a failing case to the steps, layouts and operations that it needs to fail.

use std::fs;
use std::path::{Path, PathBuf};

use tunesmith_ir::{Task, language};
use tunesmith_schedule::Schedule;

#[derive(Clone)]
pub struct Case {
    pub task: Task,
    pub schedule: Schedule,
}

impl Case {
    /// Simplifies the case for as long as it still fails. The arguments keep their shapes, so that
    /// `fails` can reuse their values.
    pub fn shrink(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        while let Some(smaller) = self.simpler().into_iter().find(&fails) {
            self = smaller;
        }
        self
    }

    fn simpler(&self) -> Vec<Self> {
        let mut cases = Vec::new();
        let mut vary = |change: &dyn Fn(&mut Self)| {
            let mut case = self.clone();
            change(&mut case);
            let is_new = case.task != self.task || case.schedule != self.schedule;
            cases.extend((is_new && case.task.func.verify().is_ok()).then_some(case));
        };
        for at in (0..self.schedule.steps.len()).rev() {
            vary(&|case| case.schedule.steps.truncate(at));
            vary(&|case| _ = case.schedule.steps.remove(at));
        }
        for (at, plain) in Task::row_major(self.task.func.clone()).layouts.iter().enumerate() {
            vary(&|case| case.task.layouts[at] = plain.clone());
        }
        for (at, stage) in self.task.func.stages.iter().enumerate() {
            stage.body.visit(&mut |node| {
                for child in node.children() {
                    vary(&|case| {
                        case.task.func.stages[at].body.rewrite(&mut |expr| {
                            if expr == node {
                                *expr = child.clone();
                            }
                        })
                    });
                }
            });
        }
        cases
    }

    /// Writes files for `tunesmith run NAME.te --schedule NAME.schedule`.
    pub fn save(&self) -> PathBuf {
        let name = format!("failure-{}.te", self.task.key());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let layouts = Vec::from_iter(self.task.layouts.iter().map(ToString::to_string));
        fs::write(&path, format!("# layouts {layouts:?}\n{}", self.task.func)).unwrap();
        fs::write(path.with_extension("schedule"), self.schedule.to_string()).unwrap();
        path
    }
}

pub fn keeps_only_what_fails() {
    let source = "def f(A: f32[8], B: f32[8]) -> Y { Y[i] = tanh(A[i] * 2 + exp(B[i])) - A[i] }";
    let task = Task::row_major(language::parse(source).unwrap());
    let schedule = "Y: split i 4\nY: unroll i.1\nY: parallel i.0".parse().unwrap();
    let small = Case { task, schedule }.shrink(|case| {
        case.task.func.to_string().contains("exp") && case.schedule.to_string().contains("unroll")
    });
    let path = small.save();
    assert!(fs::read_to_string(&path).unwrap().contains("= exp(B[i])\n"));
    assert_eq!(
        fs::read_to_string(path.with_extension("schedule")).unwrap().trim(),
        "Y: unroll i.1"
    );
}
