//! A session's plans: one for each segment of the model and each set of shapes that has arrived.

use std::sync::{Arc, Mutex, Once};

use hashlink::LruCache;
use tunesmith_compile::{
    CompileContext, Compiled, Error, ExpectedUse, FusedModel, Options, Recall, Result, lock, stack,
};
use tunesmith_ir::{self as ir, Graph};
use tunesmith_onnx::{Imported, Request, Segment};

use crate::control::SegmentRunner;
use crate::executable::Executable;
use crate::growing::{Growing, Range};
use crate::runner::Runner;
use crate::weight_cache::WeightCache;

/// The most plans that a session keeps. Beyond that, the least recently used one is dropped.
const MAX_PLANS: usize = 256;

/// A cache of plans, with all that is needed to compile and run more.
pub struct Plans {
    pub context: CompileContext,
    pub options: Options,
    pub runner: Runner,
    recall: Recall,
    weight_cache: WeightCache,
    /// The plans, keyed by their addresses, since a lookup asks each whether it serves the call.
    /// Compiling happens outside the lock, so that it holds up no other call.
    entries: Mutex<LruCache<usize, Arc<CachedPlan>>>,
    /// The bound of the last range for which a growing plan turned out impossible or wasteful, so
    /// that it is not tried again.
    refused_growth: Mutex<i64>,
    pub notices: Mutex<Vec<String>>,
    announced: Once,
}

/// A compiled plan, and the calls that it serves.
pub struct CachedPlan {
    /// The key of the segment's request. It is empty for a formula.
    key: Vec<i64>,
    /// `None` for a formula.
    segment: Option<Arc<Segment>>,
    /// The input shapes that the plan was made for. A growing plan serves others too.
    shapes: Vec<Vec<i64>>,
    growing: Option<Growing>,
    /// `None` if the segment has nothing to compute.
    pub executable: Option<Arc<Executable>>,
}

impl Plans {
    pub fn new(context: CompileContext, mut options: Options) -> Result<Self> {
        // Record files are read again for each plan, and the working directory may change by then.
        for path in &mut options.records {
            *path = std::path::absolute(&path).map_err(Error::failed)?;
        }
        let runner = Runner::new(context.target.threads, options.pin)?;
        let entries = LruCache::new(MAX_PLANS).into();
        let (recall, weight_cache, refused_growth, notices) = Default::default();
        Ok(Self {
            context,
            options,
            runner,
            recall,
            weight_cache,
            entries,
            refused_growth,
            notices,
            announced: Once::new(),
        })
    }

    pub fn fuse(&self, graph: Graph) -> Result<FusedModel> {
        FusedModel::new(graph, &self.context, &self.options)
    }

    fn build(&self, fused: FusedModel, expected_use: ExpectedUse) -> Result<Arc<Executable>> {
        let mut compiled: Compiled =
            fused.compile_with(&self.options, &self.recall, expected_use)?;
        self.add_notices(&compiled.skipped);
        let graph = std::mem::take(&mut compiled.graph);
        Executable::load(graph, &compiled, &self.runner, &self.weight_cache).map(Arc::new)
    }

    /// Adds a plan's notices, such as what is untuned, if it is the first plan to run. Plans that
    /// were compiled before it may have been for guessed shapes.
    pub fn announce(&self, executable: &Executable) {
        self.announced.call_once(|| self.add_notices(&executable.notices));
    }

    fn add_notices(&self, new_notices: &[String]) {
        let mut notices = lock(&self.notices);
        for notice in new_notices {
            if !notices.contains(notice) {
                notices.push(notice.clone());
            }
        }
    }

    /// The most recently used plan that `serves` accepts, which is then marked as used.
    fn find(&self, serves: impl Fn(&CachedPlan) -> bool) -> Option<Arc<CachedPlan>> {
        let mut entries = lock(&self.entries);
        let (&address, _) = entries.iter().rfind(|(_, entry)| serves(entry))?;
        entries.get(&address).cloned()
    }

    fn add(&self, entry: CachedPlan) -> Arc<CachedPlan> {
        let entry = Arc::new(entry);
        lock(&self.entries).insert(Arc::as_ptr(&entry).addr(), Arc::clone(&entry));
        entry
    }

    /// Finds or compiles a formula's plan for these input shapes.
    pub fn for_shapes(
        &self,
        shapes: Vec<Vec<i64>>,
        graph: impl FnOnce() -> Result<Graph>,
    ) -> Result<Arc<Executable>> {
        if let Some(executable) =
            self.find(|entry| entry.shapes == shapes).and_then(|entry| entry.executable.clone())
        {
            return Ok(executable);
        }
        let executable = stack::deep(|| self.build(self.fuse(graph()?)?, ExpectedUse::OneShape))?;
        let (key, segment, growing) = Default::default();
        self.add(CachedPlan {
            key,
            segment,
            shapes,
            growing,
            executable: Some(Arc::clone(&executable)),
        });
        Ok(executable)
    }

    /// Compiles a segment's graph, and caches the plan.
    pub fn add_segment(
        &self,
        fused: FusedModel,
        segment: Segment,
        shapes: Vec<Vec<i64>>,
        growing: Option<Growing>,
    ) -> Result<Arc<CachedPlan>> {
        self.add_notices(&segment.notices);
        let has_work = !fused.optimized.graph.outputs.is_empty();
        let expected_use = match growing {
            Some(_) => ExpectedUse::GrowingRange,
            None if segment.is_whole && !self.context.is_open => ExpectedUse::OnlyPlan,
            None => ExpectedUse::OneShape,
        };
        let executable = has_work.then(|| self.build(fused, expected_use)).transpose()?;
        Ok(self.add(CachedPlan {
            key: segment.key.clone(),
            segment: Some(segment.into()),
            shapes,
            growing,
            executable,
        }))
    }

    /// A range of shapes to compile a growing plan for, if an earlier range or the last call shows
    /// that the shapes are growing.
    fn range_for(
        &self,
        shapes: &[Vec<i64>],
        is_same_segment: impl Fn(&CachedPlan) -> bool,
    ) -> Option<Range> {
        let entries = lock(&self.entries);
        let earlier =
            || entries.iter().rev().map(|(_, entry)| entry).filter(|entry| is_same_segment(entry));
        let continued = earlier().find_map(|entry| entry.growing.as_ref()?.range.continued(shapes));
        continued.or_else(|| Range::around(shapes, &earlier().next()?.shapes))
    }

    /// Finds or compiles the plan for a request. It can be a growing plan only if `may_pad` is set.
    fn for_request(
        &self,
        request: &Request,
        shapes: &[Vec<i64>],
        may_pad: bool,
    ) -> Result<Arc<CachedPlan>> {
        let key = request.key();
        let is_same_segment = |entry: &CachedPlan| {
            entry.key == key
                && entry.segment.as_ref().is_some_and(|segment| segment.holds_for(request.tensors))
        };
        let serves = |entry: &CachedPlan| match &entry.growing {
            Some(growing) => {
                may_pad && is_same_segment(entry) && growing.range.step_of(shapes).is_some()
            }
            None => entry.shapes == shapes && is_same_segment(entry),
        };
        if let Some(entry) = self.find(serves) {
            return Ok(entry);
        }
        if let Some(range) = may_pad.then(|| self.range_for(shapes, is_same_segment)).flatten()
            && let bound = range.bound()
            && bound != *lock(&self.refused_growth)
        {
            match Growing::import(range, |shapes| request.import(shapes).ok()) {
                Some((graph, segment, growing)) => {
                    return self.add_segment(
                        self.fuse(graph)?,
                        segment,
                        shapes.to_vec(),
                        Some(growing),
                    );
                }
                None => *lock(&self.refused_growth) = bound,
            }
        }
        let Imported { graph, segment, .. } = request.import(shapes)?;
        self.add_segment(self.fuse(graph)?, segment, shapes.to_vec(), None)
    }
}

/// A callback that is given each plan that a call runs, with its inputs and its request.
pub type PlanObserver<'a> =
    dyn FnMut(&Arc<Executable>, &[&[u8]], Option<&Request>) -> Result<()> + 'a;

/// One call of a model.
pub struct ModelCall<'a> {
    pub plans: &'a Plans,
    pub interrupted: &'a mut dyn FnMut() -> bool,
    /// If there is an observer, every plan is for exact shapes, and none is a growing plan.
    pub observer: Option<&'a mut PlanObserver<'a>>,
}

impl ModelCall<'_> {
    /// Runs a plan that was compiled for exactly these shapes.
    pub fn run_exact(
        &mut self,
        executable: &Arc<Executable>,
        inputs: &[&[u8]],
        request: Option<&Request>,
    ) -> Result<Vec<ir::Tensor>> {
        self.observer.as_mut().map(|observer| observer(executable, inputs, request)).transpose()?;
        self.plans.announce(executable);
        executable.call(&self.plans.runner, inputs, self.interrupted)
    }
}

impl SegmentRunner for ModelCall<'_> {
    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<ir::Tensor>)> {
        if (self.interrupted)() {
            return Err(Error::failed("interrupted"));
        }
        let shapes = request.shapes();
        let entry = self.plans.for_request(request, &shapes, self.observer.is_none())?;
        let segment = entry.segment.clone().expect("a request's entry has a segment");
        let arrays = segment.feeds.iter().map(|&at| &request.tensors[at].array);
        let outputs = match (&entry.executable, &entry.growing) {
            (None, _) => Vec::new(),
            (Some(executable), None) => self.run_exact(
                executable,
                &Vec::from_iter(arrays.map(|array| array.bytes())),
                Some(request),
            )?,
            (Some(executable), Some(growing)) => {
                let step =
                    growing.range.step_of(&shapes).expect("the range is around these shapes");
                let inputs: Vec<_> = arrays.map(|array| (array.shape(), array.bytes())).collect();
                growing.run(executable, &self.plans.runner, step, &inputs, self.interrupted)?
            }
        };
        Ok((segment, outputs))
    }
}
