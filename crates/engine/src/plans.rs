//! A session's plans. There is one for each segment of the model, and more only where a segment's
//! guards, or a schedule that needs fixed shapes, divide the shapes that arrive.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once};

use hashlink::LruCache;
use tunesmith_compile::{CompileContext, Error, FusedModel, Model, Options, Result, lock, stack};
use tunesmith_ir::{self as ir, Graph};
use tunesmith_onnx::{Array, Domain, Imported, LiveTensor, Request, Segment};
use tunesmith_runtime::{Progress, os};

use crate::control::{SegmentRun, SegmentRunner};
use crate::executable::Executable;
use crate::loop_limit::LoopLimit;
use crate::open_executable::{Detail, OpenExecutable};
use crate::runner::Runner;
use crate::state;
use crate::timing::Timeline;
use crate::weight_cache::WeightCache;

/// The most plans that a session keeps. Beyond that, the least recently used one is dropped.
const MAX_PLANS: usize = 256;

/// A cache of plans, with all that is needed to compile and run more.
pub struct Plans {
    pub context: CompileContext,
    pub options: Options,
    pub runner: Runner,
    weight_cache: WeightCache,
    /// The plans, keyed by their addresses, since a lookup asks each whether it serves the call.
    /// Compiling happens outside the lock, so that it holds up no other call.
    entries: Mutex<LruCache<usize, Arc<CachedPlan>>>,
    /// Whether nothing but these plans reads the model's weights.
    pub owns_weights: bool,
    /// How many plans have been compiled.
    pub compiled: AtomicUsize,
    pub notices: Mutex<Vec<String>>,
    /// Whether a plan has said what is tuned.
    pub announced: Once,
}

/// A compiled plan, and the calls that it serves.
pub struct CachedPlan {
    served: Served,
    attempt: Attempt,
    code: Code,
}

/// The calls that a plan serves.
enum Served {
    Segment(Arc<Segment>),
    /// A formula has one open plan at most, which has no domain if it could not be made.
    Formula(Option<Domain>),
}

/// Which of the two ways to compile a call made a plan. A call takes the exact one only if the open
/// one cannot run it, so earlier calls have no say in which plan it gets.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    Open,
    Exact,
}

enum Code {
    /// The segment has nothing to compute.
    Empty,
    Fixed(Arc<Executable>),
    Open(Box<OpenExecutable>),
    /// The graph did not compile with open sizes.
    Failed,
}

/// A plan that is ready for one call.
struct Ready {
    entry: Arc<CachedPlan>,
    symbols: Vec<i64>,
    /// `None` if there is nothing to compute.
    executable: Option<Arc<Executable>>,
}

impl CachedPlan {
    /// Whether this plan is what its attempt would make for a request.
    fn is_for(&self, key: &[i64], tensors: &[LiveTensor]) -> bool {
        match &self.served {
            Served::Segment(segment) => segment.key == key && self.bind(tensors).is_some(),
            Served::Formula(_) => self.attempt == Attempt::Open || self.bind(tensors).is_some(),
        }
    }

    /// The array for one of the graph's inputs.
    fn input<'t, 'a>(&self, tensors: &'t [LiveTensor<'a>], input: usize) -> &'t Array<'a> {
        match &self.served {
            Served::Segment(segment) => &tensors[segment.feeds[input]].array,
            Served::Formula(_) => &tensors[input].array,
        }
    }

    /// The values of the plan's symbols, if it serves the tensors.
    fn bind(&self, tensors: &[LiveTensor]) -> Option<Vec<i64>> {
        match &self.served {
            Served::Segment(segment) => segment.bind(tensors),
            Served::Formula(domain) => domain.as_ref()?.bind(tensors),
        }
    }
}

impl Plans {
    pub fn new(context: CompileContext, mut options: Options) -> Result<Self> {
        // Record files are read again for each plan, and the working directory may change by then.
        for path in &mut options.records {
            *path = std::path::absolute(&path).map_err(Error::failed)?;
        }
        let runner = Runner::new(context.target.threads, options.pin)?;
        let entries = LruCache::new(MAX_PLANS).into();
        let (weight_cache, compiled, notices) = Default::default();
        let (announced, owns_weights) = (Once::new(), false);
        Ok(Self {
            context,
            options,
            runner,
            weight_cache,
            entries,
            owns_weights,
            compiled,
            notices,
            announced,
        })
    }

    /// Whether plans may have open sizes. The user's own schedules and layouts are for the tasks of
    /// exact shapes.
    fn may_be_open(&self) -> bool {
        let Options { schedules, layouts, .. } = &self.options;
        schedules.is_none() && layouts.is_empty()
    }

    /// With the number of the graph's `symbols`, its outputs may be appended to in place.
    fn build(&self, graph: Graph, symbols: Option<usize>, weights: &WeightCache) -> Result<Code> {
        if graph.outputs.is_empty() {
            return Ok(Code::Empty);
        }
        self.compiled.fetch_add(1, Ordering::Relaxed);
        let is_open = graph.is_open();
        let built = stack::deep(|| {
            let fused = FusedModel::new(graph, &self.context, &self.options)?;
            // The buffers that grow in place are in the host's memory.
            let may_append = is_open && self.context.target.isa.gpu().is_none();
            let fused = FusedModel { append_symbols: symbols.filter(|_| may_append), ..fused };
            let mut compiled = fused.compile(&self.options)?;
            compiled.fit_to_device()?;
            self.add_notices(&compiled.skipped);
            let runner = &self.runner;
            if compiled.graph.is_open() {
                return Ok(Code::Open(OpenExecutable::load(compiled, runner, weights)?.into()));
            }
            let graph = std::mem::take(&mut compiled.graph);
            Ok(Code::Fixed(Executable::load(graph, &compiled, runner, weights)?.into()))
        });
        // The first call's tensors would otherwise come on top of all that compiling has freed.
        if is_open {
            os::release_free_memory();
        }
        // If the fault is not in the open sizes, the exact plan reports it.
        built.or_else(|error| if is_open { Ok(Code::Failed) } else { Err(error) })
    }

    /// Adds a plan's notices, such as what is untuned, if it is the first plan to run.
    fn announce(&self, notices: impl FnOnce() -> Vec<String>) {
        self.announced.call_once(|| self.add_notices(&notices()));
    }

    pub fn add_notices(&self, new_notices: &[String]) {
        let mut notices = lock(&self.notices);
        for notice in new_notices {
            if !notices.contains(notice) {
                notices.push(notice.clone());
            }
        }
    }

    fn add(&self, graph: Graph, served: Served, attempt: Attempt) -> Result<Arc<CachedPlan>> {
        let mut symbols = None;
        if let Served::Segment(segment) = &served {
            self.add_notices(&segment.notices);
            symbols = Some(segment.domain.symbols.len());
        }
        let code = self.build(graph, symbols, &self.weight_cache)?;
        let entry = Arc::new(CachedPlan { served, attempt, code });
        lock(&self.entries).insert(Arc::as_ptr(&entry).addr(), Arc::clone(&entry));
        Ok(entry)
    }

    /// The most recently used plan that `is_wanted` accepts, which is then marked as used.
    fn find(&self, is_wanted: impl Fn(&CachedPlan) -> bool) -> Option<Arc<CachedPlan>> {
        let mut entries = lock(&self.entries);
        let (&address, _) = entries.iter().rfind(|(_, entry)| is_wanted(entry))?;
        entries.get(&address).cloned()
    }

    /// Compiles a graph of fixed shapes that is a whole model.
    pub fn add_only(&self, graph: Graph) -> Result<Arc<Executable>> {
        let Code::Fixed(executable) = self.build(graph, None, &WeightCache::for_one_plan())? else {
            return Err(Error::refused("it has nothing to compute"));
        };
        self.announce(|| executable.notices.clone());
        Ok(executable)
    }

    /// Compiles a segment of fixed shapes before any call asks for it.
    pub fn add_segment(&self, Imported { graph, segment }: Imported) -> Result<()> {
        let attempt = if self.may_be_open() { Attempt::Open } else { Attempt::Exact };
        self.add(graph, Served::Segment(segment.into()), attempt).map(drop)
    }

    /// Finds or compiles the plan for some tensors. `key` is their request's, or empty for a formula.
    /// `import` makes the graph for an attempt.
    fn ready(
        &self,
        key: &[i64],
        tensors: &[LiveTensor],
        detail: Detail,
        import: impl Fn(Attempt) -> Result<(Graph, Served)>,
    ) -> Result<Ready> {
        let attempts = self.may_be_open().then_some(Attempt::Open).into_iter();
        for attempt in attempts.chain([Attempt::Exact]) {
            let entry =
                match self.find(|entry| entry.attempt == attempt && entry.is_for(key, tensors)) {
                    Some(entry) => entry,
                    None => {
                        let (graph, served) = stack::deep(|| import(attempt))?;
                        self.add(graph, served, attempt)?
                    }
                };
            let Some(symbols) = entry.bind(tensors) else { continue };
            let executable = match &entry.code {
                Code::Empty => None,
                Code::Fixed(executable) => {
                    self.announce(|| executable.notices.clone());
                    Some(Arc::clone(executable))
                }
                Code::Open(open) => {
                    let input = |at| entry.input(tensors, at);
                    let Some(executable) = open.for_call(&symbols, input, detail)? else {
                        continue;
                    };
                    self.announce(|| open.notices(&symbols));
                    Some(executable)
                }
                Code::Failed => continue,
            };
            return Ok(Ready { entry, symbols, executable });
        }
        Err(Error::failed("internal error: a plan does not serve the shapes that it was made for"))
    }
}

/// A callback that is given each plan that a call runs, with its inputs and its request.
pub type PlanObserver<'a> =
    dyn FnMut(&Arc<Executable>, &[&[u8]], Option<&Request>) -> Result<()> + 'a;

/// One call of a model.
pub struct ModelCall<'a, 'l> {
    pub plans: &'a Plans,
    pub interrupted: &'a mut dyn FnMut() -> bool,
    pub observer: Option<&'a mut PlanObserver<'a>>,
    pub limit: Option<&'a mut LoopLimit<'l>>,
    pub timeline: Option<&'a mut Timeline>,
}

impl<'a> ModelCall<'a, '_> {
    pub fn new(plans: &'a Plans, interrupted: &'a mut dyn FnMut() -> bool) -> Self {
        Self { plans, interrupted, observer: None, limit: None, timeline: None }
    }

    /// `pasts` has the input of each of the executable's appends, which is empty in `inputs`.
    pub fn run_plan(
        &mut self,
        executable: &Arc<Executable>,
        inputs: &[&[u8]],
        pasts: &[&Array],
        request: Option<&Request>,
    ) -> Result<Vec<ir::Tensor>> {
        if let Some(observer) = &mut self.observer {
            let mut inputs = inputs.to_vec();
            for (append, past) in executable.appends.iter().zip(pasts) {
                inputs[append.input] = past.bytes();
            }
            observer(executable, &inputs, request)?;
        }
        let mut within_limit = Ok(());
        self.timeline.iter_mut().for_each(|timeline| timeline.resume());
        let outputs = executable.call_watched(&self.plans.runner, inputs, pasts, &mut |progress| {
            if let (Progress::Trip, Some(limit)) = (progress, &mut self.limit) {
                within_limit = limit.admit_trip();
            }
            if let (Progress::Call(call), Some(timeline)) = (progress, &mut self.timeline) {
                timeline.end_kernel(&executable.owners[call]);
            }
            within_limit.is_ok() && !(self.interrupted)()
        });
        within_limit.and(outputs)
    }

    fn detail(&self) -> Detail {
        if self.observer.is_some() { Detail::Described } else { Detail::Runnable }
    }

    /// The plan of a formula whose dimensions the options leave open. `names` are its inputs'.
    pub fn formula_plan<'n>(
        &self,
        model: &Model,
        names: impl Iterator<Item = &'n String> + Clone,
        inputs: &[LiveTensor],
    ) -> Result<Arc<Executable>> {
        let import = |attempt| {
            let imported = match attempt {
                Attempt::Open => model.open_formula_graph(&self.plans.options)?,
                Attempt::Exact => {
                    let mut options = self.plans.options.clone();
                    let shapes = || inputs.iter().map(|input| input.array.shape());
                    options.shapes.extend(names.clone().cloned().zip(shapes().map(Vec::from)));
                    let domain =
                        Domain { shapes: shapes().map(ir::sizes).collect(), ..Domain::default() };
                    Some((model.formula_graph(&options)?, domain))
                }
            };
            let (graph, domain) = imported.unzip();
            Ok((graph.unwrap_or_default(), Served::Formula(domain)))
        };
        let ready = self.plans.ready(&[], inputs, self.detail(), import)?;
        Ok(ready.executable.expect("a formula has outputs"))
    }
}

impl Plans {
    /// The plan for a request, and the segment that it computes.
    fn ready_for(&self, request: &Request, detail: Detail) -> Result<(Ready, Arc<Segment>)> {
        let import = |attempt| {
            let Imported { graph, segment } = match attempt {
                Attempt::Open => request.import_open()?,
                Attempt::Exact => request.import(&request.shapes())?,
            };
            // No ordinary call will import again, so each weight can go once it has been packed.
            if self.owns_weights && segment.is_whole && segment.domain.is_total(request.tensors) {
                request.bodies.release_weights();
            }
            Ok((graph, Served::Segment(segment.into())))
        };
        let ready = self.ready(&request.key(), request.tensors, detail, import)?;
        let Served::Segment(segment) = &ready.entry.served else {
            unreachable!("a model is no formula")
        };
        let segment = Arc::clone(segment);
        Ok((ready, segment))
    }
}

/// Finds the plan that a call starts with, and then stops the call with an error.
pub struct FirstPlan<'a> {
    pub plans: &'a Plans,
    pub found: Option<(Option<Arc<Executable>>, Arc<Segment>)>,
}

impl SegmentRunner for FirstPlan<'_> {
    fn run(&mut self, request: &Request) -> Result<SegmentRun> {
        let (Ready { executable, .. }, segment) =
            self.plans.ready_for(request, Detail::Runnable)?;
        self.found = Some((executable, segment));
        Err(Error::failed("the first plan has been found"))
    }
}

impl SegmentRunner for ModelCall<'_, '_> {
    fn run(&mut self, request: &Request) -> Result<SegmentRun> {
        if (self.interrupted)() {
            return Err(Error::failed("interrupted"));
        }
        self.limit.as_mut().map(|limit| limit.admit(request.key())).transpose()?;
        let (Ready { symbols, executable, .. }, segment) =
            self.plans.ready_for(request, self.detail())?;
        let outputs = executable.map(|executable| {
            let arrays = segment.feeds.iter().map(|&at| &request.tensors[at].array);
            let (inputs, pasts) = state::split_inputs(&executable.appends, &Vec::from_iter(arrays));
            self.run_plan(&executable, &inputs, &pasts, Some(request))
        });
        let outputs = outputs.transpose()?.unwrap_or_default();
        if let Some(limit) = &mut self.limit {
            limit.count_output(outputs.iter().map(ir::Tensor::byte_count).sum());
        }
        Ok(SegmentRun { segment, symbols, outputs })
    }
}
