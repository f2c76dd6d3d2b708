//! Keeps programs in the cache folder, so that a later process neither searches nor compiles.
//!
//! An entry is the result of a pure function: of the task, the target and a [`ScheduleRequest`].
//! Records are always read afresh, and only decide which entries are asked for. So an entry cannot
//! go stale, a model gets the same code with the cache as without, and models share entries.

use serde::{Deserialize, Serialize};
use tunesmith_codegen::Object;
use tunesmith_ir::{Extensions, Target, Task};
use tunesmith_schedule::{Schedule, Space, adapt};

use super::{Generated, Interface, Program, is_native};
use crate::Result;
use crate::cache_folder::CacheFolder;
use crate::identity::Identity;

/// The schedule that a program is to have.
#[derive(Clone, Copy)]
pub enum ScheduleRequest<'a> {
    Exactly(&'a Schedule),
    /// This one, with its tile sizes refitted to the task.
    Adapted(&'a Schedule),
    /// The cost model's choice.
    Default,
}

impl ScheduleRequest<'_> {
    fn key(self, task: &Task, target: &Target) -> Option<u128> {
        let (kind, schedule) = match self {
            Self::Exactly(schedule) => ("exactly", schedule.to_string()),
            Self::Adapted(schedule) => ("adapted", schedule.to_string()),
            Self::Default => ("default", String::new()),
        };
        let build = (env!("CARGO_PKG_VERSION"), env!("SOURCE_HASH"));
        let inputs = postcard::to_allocvec(&(build, task, target, kind, schedule)).ok()?;
        Some(CacheFolder::key(&inputs))
    }

    fn resolve(self, task: &Task, target: &Target) -> Schedule {
        match self {
            Self::Exactly(schedule) => schedule.clone(),
            Self::Adapted(schedule) => adapt(&task.at_typical_sizes(), schedule.clone(), target)
                .map_or_else(|| schedule.clone(), |(_, adapted)| adapted),
            Self::Default => Space::new(task, target).default_schedule(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredProgram {
    schedule: String,
    /// `None` unless the code is for this CPU. Other programs need their loops, so they are lowered
    /// again, and `binaries.rs` caches what their compiler makes.
    native: Option<(Interface, Object, Identity)>,
}

impl Program {
    /// Takes the program from the cache, or else compiles it and puts it there.
    pub(crate) fn cached(
        task: &Task,
        request: ScheduleRequest,
        target: &Target,
        cache: &CacheFolder,
    ) -> Result<Self> {
        let key = request.key(task, target);
        let stored = key.and_then(|key| postcard::from_bytes(&cache.read(key)?).ok());
        if let Some(program) = stored.and_then(|stored| Self::restore(stored, task, target)) {
            return Ok(program);
        }
        let program = match Self::compile(task, request.resolve(task, target), target) {
            // Matrix registers need whole words and even strides, which open sizes may not give.
            Err(_) if target.extensions.amx && task.is_open() => {
                let extensions = Extensions { amx: false, ..target.extensions };
                Self::compile(
                    task,
                    request.resolve(task, &Target { extensions, ..*target }),
                    target,
                )
            }
            first => first,
        }?;
        let native = program.native();
        let saves_work = native.is_some() || !matches!(request, ScheduleRequest::Exactly(_));
        let stored = StoredProgram {
            schedule: program.schedule.to_string(),
            native: native.map(|code| (program.interface.clone(), code.clone(), program.packing())),
        };
        if let (true, Some(key), Ok(bytes)) = (saves_work, key, postcard::to_allocvec(&stored)) {
            cache.write(key, &bytes);
        }
        Ok(program)
    }

    fn restore(stored: StoredProgram, task: &Task, target: &Target) -> Option<Self> {
        let schedule = stored.schedule.parse().ok()?;
        // Machines of several kinds may share one cache folder.
        let Some((interface, object, packing)) = stored.native.filter(|_| is_native(target)) else {
            return Self::compile(task, schedule, target).ok();
        };
        let (generated, target, packing) = (Generated::Machine(object), *target, packing.into());
        let (lowered, code, symbols) = Default::default();
        Some(Self { schedule, interface, generated, lowered, target, code, packing, symbols })
    }
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{Caches, Isa, Numerics, language};
    use tunesmith_runtime::Host;

    use super::*;

    fn product(rows: i64) -> (Task, Target) {
        let formula = format!(
            "def f(A: f32[{rows}, 8], W: const f32[16, 8]) -> Y {{ Y[i, j] = sum[k](A[i, k] * W[j, k]) }}"
        );
        let isa = Host::isas().first().copied().unwrap_or(Isa::C);
        let target = Target {
            isa,
            extensions: tunesmith_ir::Extensions::NONE,
            caches: Caches::default(),
            threads: 2,
            cold: false,
        };
        (Task::row_major(language::parse(&formula).unwrap()), target)
    }

    #[test]
    fn a_stored_program_is_the_compiled_one_and_is_not_lowered_again() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, (task, target)) = (CacheFolder::at(folder.path()), product(4));
        let [first, second] = [(); 2]
            .map(|()| Program::cached(&task, ScheduleRequest::Default, &target, &cache).unwrap());
        assert_eq!((&first.schedule, first.packing()), (&second.schedule, second.packing()));
        let [compiled, stored] = [&first, &second].map(|program| program.native().map(|o| &o.code));
        assert_eq!(compiled, stored);
        assert_eq!(second.lowered.buffers.is_empty(), stored.is_some());
    }

    #[test]
    fn whatever_can_change_the_code_changes_the_key() {
        let ((task, target), schedule) = (product(4), "Y: split i 2".parse().unwrap());
        let mut exact = task.clone();
        exact.func.numerics = Numerics::Exact;
        let caches = Caches { l2: 1 << 20, ..target.caches };
        let keys = [
            ScheduleRequest::Default.key(&task, &target),
            ScheduleRequest::Exactly(&schedule).key(&task, &target),
            ScheduleRequest::Exactly(&Schedule::default()).key(&task, &target),
            ScheduleRequest::Adapted(&schedule).key(&task, &target),
            ScheduleRequest::Default.key(&product(5).0, &target),
            ScheduleRequest::Default.key(&exact, &target),
            ScheduleRequest::Default.key(&task, &Target { threads: 1, ..target }),
            ScheduleRequest::Default.key(&task, &Target { cold: true, ..target }),
            ScheduleRequest::Default.key(&task, &Target { caches, ..target }),
        ];
        let distinct: std::collections::HashSet<_> = keys.iter().flatten().collect();
        assert_eq!(distinct.len(), keys.len());
    }
}
