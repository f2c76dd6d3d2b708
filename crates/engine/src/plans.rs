//! A session's plans: one for each segment of the model and each set of shapes that has arrived.

use std::sync::{Arc, Mutex, Once};

use hashlink::LruCache;
use tunesmith_compile::{
    CompileContext, Compiled, Error, ExpectedUse, FusedModel, Options, Recall, Result, lock, stack,
};
use tunesmith_ir::{self as ir, Graph};
use tunesmith_onnx::{Engine, Imported, Request, Segment};

use crate::executable::Executable;
use crate::growing::{Growing, Range};
use crate::runner::Runner;
use crate::weight_cache::WeightCache;

/// The plan that has gone longest without a call makes room for a new one.
const MOST_PLANS: usize = 256;

pub struct Plans {
    pub context: CompileContext,
    pub options: Options,
    pub runner: Runner,
    recall: Recall,
    weight_cache: WeightCache,
    /// Keyed by address, since a plan is found by asking each whether it serves the call. Compiling
    /// happens outside the lock, so that it holds up no other call.
    entries: Mutex<LruCache<usize, Arc<Entry>>>,
    /// The longest axis for which a growing plan has turned out impossible or wasteful.
    refused_growth: Mutex<i64>,
    pub notices: Mutex<Vec<String>>,
    announced: Once,
}

pub struct Entry {
    /// A formula has no places or segments.
    place: Vec<i64>,
    segment: Option<Arc<Segment>>,
    /// Those that it was made for. A growing plan serves others too.
    shapes: Vec<Vec<i64>>,
    growing: Option<Growing>,
    /// A segment may have nothing to compute.
    pub executable: Option<Arc<Executable>>,
}

impl Plans {
    pub fn new(context: CompileContext, mut options: Options) -> Result<Self> {
        // They are read again for each plan, by when the process may be in another folder.
        for path in &mut options.records {
            *path = std::path::absolute(&path).map_err(Error::failed)?;
        }
        let runner = Runner::new(context.target.threads, options.pin)?;
        let entries = LruCache::new(MOST_PLANS).into();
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
        self.note(&compiled.skipped);
        let graph = std::mem::take(&mut compiled.graph);
        Executable::load(graph, &compiled, &self.runner, &self.weight_cache).map(Arc::new)
    }

    /// Only the first plan that runs says what is untuned: an earlier one was for a guess.
    pub fn announce(&self, executable: &Executable) {
        self.announced.call_once(|| self.note(&executable.notices));
    }

    fn note(&self, sentences: &[String]) {
        let mut notices = lock(&self.notices);
        for sentence in sentences {
            if !notices.contains(sentence) {
                notices.push(sentence.clone());
            }
        }
    }

    fn find(&self, serves: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
        let mut entries = lock(&self.entries);
        let (&address, _) = entries.iter().rfind(|(_, entry)| serves(entry))?;
        entries.get(&address).cloned()
    }

    fn add(&self, entry: Entry) -> Arc<Entry> {
        let entry = Arc::new(entry);
        lock(&self.entries).insert(Arc::as_ptr(&entry).addr(), Arc::clone(&entry));
        entry
    }

    /// The plan of a formula.
    pub fn for_shapes(
        &self,
        shapes: Vec<Vec<i64>>,
        graph: impl FnOnce() -> Result<Graph>,
    ) -> Result<Arc<Executable>> {
        if let Some(executable) =
            self.find(|entry| entry.shapes == shapes).and_then(|own| own.executable.clone())
        {
            return Ok(executable);
        }
        let executable = stack::deep(|| self.build(self.fuse(graph()?)?, ExpectedUse::OneShape))?;
        let (place, segment, growing) = Default::default();
        self.add(Entry {
            place,
            segment,
            shapes,
            growing,
            executable: Some(Arc::clone(&executable)),
        });
        Ok(executable)
    }

    pub fn add_segment(
        &self,
        fused: FusedModel,
        segment: Segment,
        shapes: Vec<Vec<i64>>,
        growing: Option<Growing>,
    ) -> Result<Arc<Entry>> {
        self.note(&segment.notices);
        let has_work = !fused.optimized.graph.outputs.is_empty();
        let expected_use =
            if growing.is_some() { ExpectedUse::GrowingRange } else { ExpectedUse::OneShape };
        let executable = has_work.then(|| self.build(fused, expected_use)).transpose()?;
        Ok(self.add(Entry {
            place: segment.place.clone(),
            segment: Some(segment.into()),
            shapes,
            growing,
            executable,
        }))
    }

    /// Where the shapes are going, if an earlier range or the last call shows that they grow.
    fn range_for(&self, shapes: &[Vec<i64>], is_here: impl Fn(&Entry) -> bool) -> Option<Range> {
        let entries = lock(&self.entries);
        let here = || entries.iter().rev().map(|(_, entry)| entry).filter(|entry| is_here(entry));
        let continued = here().find_map(|entry| entry.growing.as_ref()?.range.continued(shapes));
        continued.or_else(|| Range::around(shapes, &here().next()?.shapes))
    }

    fn for_request(
        &self,
        request: &Request,
        shapes: &[Vec<i64>],
        may_pad: bool,
    ) -> Result<Arc<Entry>> {
        let place = request.place();
        let is_here = |entry: &Entry| {
            entry.place == place
                && entry.segment.as_ref().is_some_and(|own| own.holds_for(request.items))
        };
        let serves = |entry: &Entry| match &entry.growing {
            Some(growing) => may_pad && is_here(entry) && growing.range.step_of(shapes).is_some(),
            None => entry.shapes == shapes && is_here(entry),
        };
        if let Some(entry) = self.find(serves) {
            return Ok(entry);
        }
        if let Some(range) = may_pad.then(|| self.range_for(shapes, is_here)).flatten()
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

/// Hears of each plan that a call runs, and of what asked for it.
pub type Witness<'a> = dyn FnMut(&Arc<Executable>, &[&[u8]], Option<&Request>) -> Result<()> + 'a;

/// One call of a model.
pub struct Caller<'a> {
    pub plans: &'a Plans,
    pub interrupted: &'a mut dyn FnMut() -> bool,
    /// With one, every plan is for exact shapes.
    pub witness: Option<&'a mut Witness<'a>>,
}

impl Caller<'_> {
    pub fn run_exact(
        &mut self,
        executable: &Arc<Executable>,
        inputs: &[&[u8]],
        request: Option<&Request>,
    ) -> Result<Vec<ir::Tensor>> {
        self.witness.as_mut().map(|witness| witness(executable, inputs, request)).transpose()?;
        self.plans.announce(executable);
        executable.call(&self.plans.runner, inputs, self.interrupted)
    }
}

impl Engine for Caller<'_> {
    type Error = Error;

    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<ir::Tensor>)> {
        if (self.interrupted)() {
            return Err(Error::failed("interrupted"));
        }
        let shapes = request.shapes();
        let entry = self.plans.for_request(request, &shapes, self.witness.is_none())?;
        let segment = entry.segment.clone().expect("a request's entry has a segment");
        let arrays = segment.feeds.iter().map(|&item| &request.items[item].array);
        let outputs = match (&entry.executable, &entry.growing) {
            (None, _) => Vec::new(),
            (Some(executable), None) => self.run_exact(
                executable,
                &Vec::from_iter(arrays.map(|own| own.bytes())),
                Some(request),
            )?,
            (Some(executable), Some(growing)) => {
                let step =
                    growing.range.step_of(&shapes).expect("the range is around these shapes");
                let inputs: Vec<_> = arrays.map(|own| (own.shape(), own.bytes())).collect();
                growing.run(executable, &self.plans.runner, step, &inputs, self.interrupted)?
            }
        };
        Ok((segment, outputs))
    }
}
