//! The process that runs candidates, so that a crash or a hang costs the tuner only one trial.

mod check;
mod sampling;
mod timing;

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use tunesmith_compile::{
    CachePolicy, Error, GpuRequest, Program, Result, parallel_map, stack, targets,
};
use tunesmith_cost::Hierarchy;
use tunesmith_runtime::gpu::Device;
use tunesmith_runtime::{Host, Pool};
use tunesmith_schedule::Space;

use self::check::Checker;
use self::sampling::sampled_share;
pub use self::sampling::trial_seconds;
use self::timing::{Buffers, Reference, Runnable, Timer};
pub use self::timing::{comparison_pairs, race_pairs};
use crate::FailureCause;
use crate::protocol::{self, Failure, Greeting, OpenProgram, Reply, Subject, WorkerRequest};

/// The buffers of earlier subjects are freed once their tensors add up to this many bytes.
const KEPT_BYTES: i64 = 512 << 20;

/// A finalist that is timed on samples races in whole runs if any of its ratios is under this.
const WORTH_WHOLE_RUNS: f64 = 0.99;

/// Acts as the measuring worker until `input` ends. `tunesmith worker` calls this on standard
/// input and output, and so may any program that names itself among the
/// [`workers`](crate::TuneOptions::workers). What is said is private to one release.
pub fn serve(input: impl BufRead, output: impl Write) -> Result<()> {
    stack::deep(|| answer_all(input, output))
}

fn answer_all(input: impl BufRead, mut output: impl Write) -> Result<()> {
    let mut worker = Worker::default();
    let greeting = Greeting::of(&worker.host);
    // Output that cannot be written means that the tuner has gone.
    if protocol::send(&mut output, &greeting).is_err() {
        return Ok(());
    }
    for (number, line) in (1..).zip(input.lines()) {
        let request =
            line.map_err(|error| error.to_string()).and_then(|line| protocol::parse_request(&line));
        let request = request
            .map_err(|why| Error::refused(format!("line {number} is not a request: {why}")))?;
        let sent = match request {
            WorkerRequest::Open(wanted) => match worker.open(&wanted) {
                Ok(greeting) => protocol::send(&mut output, &greeting),
                Err(error) => protocol::send(&mut output, &Reply::Failed(crash(error))),
            },
            request => {
                let reply = worker.answer(request).unwrap_or_else(Reply::Failed);
                if let Reply::Failed(Failure { cause: FailureCause::Crash, message }) = &reply
                    && worker.host.gpu().is_some()
                {
                    // After a kernel's fault, a GPU's driver fails every call until its process
                    // ends.
                    return Err(Error::failed(message));
                }
                protocol::send(&mut output, &reply)
            }
        };
        if sent.is_err() {
            break;
        }
    }
    Ok(())
}

/// The buffers and checker that are made once for a subject, and used for all its candidates.
struct SubjectData {
    buffers: Buffers,
    /// Made when the first winner is to be checked.
    checker: Option<Checker>,
}

/// The subject that the latest `Select` request named.
struct SelectedSubject {
    subject: Subject,
    data: SubjectData,
    timer: Timer,
    reference: Reference,
    /// For a long task, the share of the work that trials run, and that much of the reference.
    sampled: Option<(f64, Reference)>,
}

impl SelectedSubject {
    fn check(&mut self, program: &Program) -> Result<Reply, Failure> {
        let Self { subject, data, timer, .. } = self;
        let wrong = |error| Failure::new(FailureCause::WrongResult, error);
        let checker = match &mut data.checker {
            Some(checker) => checker,
            empty => {
                let plain = Space::plain_schedule(&subject.task, &subject.target);
                let default = compile(subject, &plain.to_string(), CachePolicy::OnDisk)?;
                empty.insert(Checker::new(&subject.task, &default, &timer.pool).map_err(wrong)?)
            }
        };
        checker.check(&subject.task, program, &timer.pool).map_err(wrong)?;
        Ok(Reply::Correct)
    }
}

/// Answers requests, and keeps each subject's buffers from one request to the next.
pub struct Worker {
    host: Host,
    earlier: HashMap<Subject, SubjectData>,
    current: Option<SelectedSubject>,
    /// The programs with open sizes, which are each run at many sizes.
    open: HashMap<OpenProgram, Program>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { host: Host::detect(), earlier: HashMap::new(), current: None, open: HashMap::new() }
    }
}

impl Worker {
    fn open(&mut self, wanted: &GpuRequest) -> Result<Greeting> {
        self.host = wanted.find()?;
        self.host.isas.iter().try_for_each(|&isa| targets::require_compiler(isa))?;
        self.host.gpu().map(Device::open).transpose().map_err(Error::refused)?;
        Ok(Greeting::of(&self.host))
    }

    /// Compiles schedules into the cache. Errors are ignored, since a later request repeats them.
    fn prepare(&self, schedules: &[String]) -> Reply {
        if let Some(SelectedSubject { subject, .. }) = &self.current {
            let build = |schedule: &String| _ = compile(subject, schedule, CachePolicy::InMemory);
            parallel_map(schedules, self.host.threads, build);
        }
        Reply::Prepared
    }

    pub fn answer(&mut self, request: WorkerRequest) -> Result<Reply, Failure> {
        let schedule = match request {
            WorkerRequest::Select { subject, reference } => {
                return self.select(*subject, &reference);
            }
            WorkerRequest::Prepare(schedules) => return Ok(self.prepare(&schedules)),
            WorkerRequest::Probe => {
                return Ok(Reply::Probed(Hierarchy::measure(self.host.caches).0));
            }
            WorkerRequest::Rank { programs, symbols } => return self.rank(&programs, &symbols),
            WorkerRequest::CheckOpen { program, symbols } => {
                let program = self.bind(&program, &symbols)?;
                return self.selected()?.check(&program);
            }
            WorkerRequest::Open(_) => unreachable!("it is answered with a greeting"),
            WorkerRequest::Time(ref text)
            | WorkerRequest::Race(ref text)
            | WorkerRequest::Compare(ref text)
            | WorkerRequest::Check(ref text) => text,
        };
        let selected = self.selected()?;
        let SelectedSubject { subject, data, timer, reference, sampled } = selected;
        let (buffers, start) = (&mut data.buffers, Instant::now());
        if let (WorkerRequest::Time(_) | WorkerRequest::Race(_), Some((share, reference))) =
            (&request, sampled)
        {
            let sample = compile_sample(subject, schedule, *share)?;
            if let WorkerRequest::Time(_) = request {
                let compile_seconds = start.elapsed().as_secs_f64();
                let ratio = timer.ratio(buffers, sample, reference).map_err(crash)?;
                return Ok(Reply::Timed { ratio, compile_seconds });
            }
            // Only whole runs can win a race, but samples are enough to lose it.
            let ratios = timer.race(buffers, sample, reference).map_err(crash)?;
            if ratios.iter().all(|&ratio| ratio > WORTH_WHOLE_RUNS) {
                return Ok(Reply::Raced { ratios });
            }
        }
        let keep = if let WorkerRequest::Check(_) = request {
            CachePolicy::OnDisk
        } else {
            CachePolicy::InMemory
        };
        let program = compile(subject, schedule, keep)?;
        let compile_seconds = start.elapsed().as_secs_f64();
        match request {
            WorkerRequest::Time(_) => {
                let ratio = timer.ratio(buffers, program.into(), reference).map_err(crash)?;
                Ok(Reply::Timed { ratio, compile_seconds })
            }
            WorkerRequest::Race(_) => Ok(Reply::Raced {
                ratios: timer.race(buffers, program.into(), reference).map_err(crash)?,
            }),
            WorkerRequest::Compare(_) => {
                let ratios = timer.compare(buffers, program.into(), reference).map_err(crash)?;
                Ok(Reply::Raced { ratios })
            }
            _ => selected.check(&program),
        }
    }

    /// Compiles a program with open sizes, or finds it, and binds it to the selected subject's.
    fn bind(&mut self, program: &OpenProgram, symbols: &[i64]) -> Result<Program, Failure> {
        let failure = |why: String| Failure::new(FailureCause::Compile, why);
        if !self.open.contains_key(program) {
            let target = self.selected()?.subject.target;
            let subject = Subject { task: program.task.clone(), target };
            subject.verify().map_err(|error| failure(error.to_string()))?;
            let compiled = compile(&subject, &program.schedule, CachePolicy::OnDisk)?;
            self.open.insert(program.clone(), compiled);
        }
        self.open[program]
            .bound_to(symbols)
            .ok_or_else(|| failure("its sizes are too large".into()))
    }

    fn rank(&mut self, programs: &[OpenProgram], symbols: &[i64]) -> Result<Reply, Failure> {
        let bound = Vec::from_iter(programs.iter().map(|program| self.bind(program, symbols)));
        if let Some(Err(failure)) = bound.first() {
            return Err(failure.clone());
        }
        let can_run = Vec::from_iter(bound.iter().map(Result::is_ok));
        let SelectedSubject { data, timer, .. } = self.selected()?;
        let ranked = timer.rank(&mut data.buffers, bound.into_iter().flatten().collect());
        let mut ranked = ranked.map_err(crash)?.into_iter();
        let times = can_run.into_iter().map(|ran| ran.then(|| ranked.next()).flatten());
        Ok(Reply::Ranked { seconds: times.map(Option::unwrap_or_default).collect() })
    }

    fn selected(&mut self) -> Result<&mut SelectedSubject, Failure> {
        let missing = || Failure::new(FailureCause::Compile, "no subject is selected");
        self.current.as_mut().ok_or_else(missing)
    }

    /// Runs the schedules in `order` and returns each run's seconds, or `None` if one fails.
    pub fn series(&mut self, schedules: &[&str], order: &[usize]) -> Option<Vec<f64>> {
        let SelectedSubject { subject, data, timer, .. } = self.current.as_mut()?;
        let build = |schedule: &&str| compile(subject, schedule, CachePolicy::InMemory).ok();
        let programs = parallel_map(schedules, self.host.threads, build);
        timer.series(&mut data.buffers, programs.into_iter().collect::<Option<_>>()?, order).ok()
    }

    fn select(&mut self, subject: Subject, reference: &str) -> Result<Reply, Failure> {
        let compile_failure = |error| Failure::new(FailureCause::Compile, error);
        targets::require(&self.host, subject.target.isa, subject.target.extensions)
            .and_then(|()| subject.verify())
            .map_err(compile_failure)?;
        let timer = self.current.take().and_then(|current| {
            let same_threads = current.subject.target.threads == subject.target.threads;
            self.earlier.insert(current.subject, current.data);
            same_threads.then_some(current.timer)
        });
        let mut timer = match timer {
            Some(timer) => timer,
            None => {
                let pool = Pool::new(subject.target.threads).map_err(crash)?;
                Timer::new(pool, self.host.caches.l3 as usize)
            }
        };
        let mut data = match self.earlier.remove(&subject) {
            Some(data) => data,
            None => SubjectData { buffers: Buffers::new(&subject).map_err(crash)?, checker: None },
        };
        let tensors = self.earlier.keys().flat_map(|subject| &subject.task.func.tensors);
        if tensors
            .map(|tensor| tensor.elements().typical() * tensor.dtype.bytes() as i64)
            .sum::<i64>()
            > KEPT_BYTES
        {
            self.earlier.clear();
        }
        let program = compile(&subject, reference, CachePolicy::OnDisk)?;
        let whole = timer.reference(&mut data.buffers, program.into()).map_err(crash)?;
        let (seconds, mut sampled) = (whole.seconds(), None);
        if let Some(share) = sampled_share(&subject, seconds) {
            let sample = compile_sample(&subject, reference, share)?;
            sampled = Some((share, timer.reference(&mut data.buffers, sample).map_err(crash)?));
        }
        self.current = Some(SelectedSubject { subject, data, timer, reference: whole, sampled });
        Ok(Reply::Selected { seconds })
    }
}

fn compile(
    Subject { task, target }: &Subject,
    schedule: &str,
    keep: CachePolicy,
) -> Result<Program, Failure> {
    without_panic(|| {
        let program = Program::from_text(task, schedule, target)?;
        program.code(keep)?;
        Ok(program)
    })
}

fn compile_sample(
    Subject { task, target }: &Subject,
    schedule: &str,
    share: f64,
) -> Result<Runnable, Failure> {
    without_panic(|| {
        let schedule = schedule.parse().map_err(Error::failed)?;
        let (program, scales) = Program::sample(task, schedule, target, share)?;
        program.code(CachePolicy::InMemory)?;
        Ok(Runnable { program, scales })
    })
}

/// A panic in the compiler is one more way for a candidate not to compile.
fn without_panic<T>(compile: impl FnOnce() -> Result<T>) -> Result<T, Failure> {
    let program = panic::catch_unwind(AssertUnwindSafe(compile)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(Error::failed(format!("the compiler panicked: {message}")))
    });
    program.map_err(|error| Failure::new(FailureCause::Compile, error))
}

fn crash(error: impl ToString) -> Failure {
    Failure::new(FailureCause::Crash, error)
}
