//! Imports the segment that starts at a given node, for the values that are live there.

use std::collections::{BTreeMap, HashMap, HashSet};

use tunesmith_ir::{Shape, ValueId};

use crate::bodies::{Bodies, Symbol};
use crate::draft::{Draft, MAX_SMALL_ELEMENTS};
use crate::error::{Error, Result};
use crate::import::{Binding, Contents, Importer};
use crate::segment::{
    Imported, LiveOut, Obstacle, ResultSource, ResultTensor, Segment, SymbolValue,
};
use crate::settle::settle;
use crate::values::LiveTensor;
use crate::witness::Witness;

/// The most passes of an open import. Each but the last has replaced a symbol.
const MAX_PASSES: usize = 16;

/// A request for the segment that starts at a node, with the values that are live before that node.
pub struct Request<'a> {
    pub bodies: &'a Bodies,
    /// The position of the body in `bodies`.
    pub body: usize,
    /// The position of the node in that body.
    pub position: usize,
    /// The symbol of each live tensor.
    pub symbols: &'a [Symbol],
    /// The live tensors.
    pub tensors: &'a [LiveTensor<'a>],
    /// The other live symbols.
    pub non_tensors: &'a [(Symbol, NonTensor)],
}

/// The kind of a live value that is not a tensor. A segment depends on nothing else about it, so
/// one plan serves lists of every length.
#[derive(Clone, Copy, PartialEq)]
pub enum NonTensor {
    List,
    /// An optional that is empty.
    Absent,
}

impl Request<'_> {
    /// A key for the position in the model, and for which sizes are open there. Requests that
    /// differ only in their tensors' extents and elements have the same key.
    pub fn key(&self) -> Vec<i64> {
        let mut key = vec![self.body as i64, self.position as i64, self.tensors.len() as i64];
        for tensor in self.tensors {
            key.push(2 * tensor.element as i64 + i64::from(tensor.is_fixed));
            tensor.openness.extend_key(&mut key);
        }
        for &(symbol, kind) in self.non_tensors {
            key.push(2 * symbol.number() + i64::from(kind == NonTensor::Absent));
        }
        // Feeding initializers changes the bodies, so the key must say which are fed.
        key.extend(self.bodies.fed.iter().map(|symbol| -1 - symbol.number()));
        key
    }

    /// The shapes of the live tensors.
    pub fn shapes(&self) -> Vec<Vec<i64>> {
        self.tensors.iter().map(|tensor| tensor.array.shape().to_vec()).collect()
    }

    /// Imports the segment that starts here, as if the live tensors had these shapes. Every size in
    /// it is fixed.
    pub fn import(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let witness = self.with_shapes(Witness::default(), shapes);
        let imported = self.import_once(&witness)?;
        Ok(self.settle(imported, witness).expect("a fixed import has no guards to fail"))
    }

    /// Imports the segment that starts here, with symbols for the open dimensions and for the
    /// integers that decide a shape. If that fails, the result is that of [`Self::import`].
    pub fn import_open(&self) -> Result<Imported> {
        let shapes = self.shapes();
        self.try_import_open(&shapes).map_or_else(|| self.import(&shapes), Ok)
    }

    /// Imports the segment with open sizes, and with these shapes as the witness.
    pub(crate) fn try_import_open(&self, shapes: &[Vec<i64>]) -> Option<Imported> {
        let witness = self.with_shapes(Witness::open(), shapes);
        for _ in 0..MAX_PASSES {
            let before = witness.replacements();
            let imported = self.import_once(&witness);
            if witness.replacements() == before {
                return self.settle(imported.ok()?, witness);
            }
        }
        None
    }

    fn with_shapes(&self, witness: Witness, shapes: &[Vec<i64>]) -> Witness {
        for (tensor, shape) in self.tensors.iter().zip(shapes) {
            witness.add_tensor(shape, &tensor.openness);
        }
        witness
    }

    fn settle(&self, imported: Imported, witness: Witness) -> Option<Imported> {
        settle(imported, witness, self.tensors, [self.body, self.position])
    }

    /// One pass over the nodes. The result has yet to be settled.
    fn import_once(&self, witness: &Witness) -> Result<Imported> {
        let (bodies, body) = (self.bodies, &self.bodies.list[self.body]);
        let mut importer = Importer::new(bodies, Draft::new(self.tensors, witness));
        for (at, &symbol) in self.symbols.iter().enumerate() {
            let (name, element) = (&bodies[symbol].name, self.tensors[at].element);
            let shape = witness.shape_of(at);
            let count = witness.count(&shape).map_err(|e| e.within(format!("`{name}`")))?;
            let contents = match count == 0 {
                true => Contents::empty(element.carrier(), shape),
                false => Contents::Value(importer.draft.add_input(name, at, &shape)),
            };
            importer.define(symbol, SymbolValue::Tensor(Binding { element, contents }));
        }
        for &(symbol, kind) in self.non_tensors {
            let value = match kind {
                NonTensor::List => SymbolValue::OpaqueList(symbol),
                NonTensor::Absent => SymbolValue::Absent,
            };
            importer.define(symbol, value);
        }
        let (mut end, mut obstacle) = (self.position, None);
        while let (Some(node), None) = (body.nodes.get(end), &obstacle) {
            obstacle = importer.add_node(node)?;
            end += usize::from(obstacle.is_none());
        }
        if end == self.position && matches!(obstacle, Some(Obstacle::Undecided)) {
            return Err(Error::Undecided);
        }

        let spans_model = self.body == bodies.main()
            && self.position == 0
            && obstacle.is_none()
            && body.outputs.iter().all(|(symbol, _)| {
                matches!(importer.value_of(*symbol), Ok(SymbolValue::Tensor(_)))
            });
        let results = match spans_model {
            true => model_outputs(&mut importer)?,
            false => self.live_outs(&mut importer, end, obstacle.as_ref())?,
        };
        let Importer { draft: Draft { mut graph, feeds, .. }, notices, .. } = importer;
        if self.body != bodies.main() || obstacle.is_some() {
            graph.segment_outputs.clone_from(&graph.outputs);
        }
        let is_whole = spans_model
            && (feeds.len(), graph.outputs.len()) == (self.tensors.len(), body.outputs.len());
        let notices = notices.into_iter().collect();
        let (key, domain) = (self.key(), Default::default());
        let segment = Segment { key, feeds, domain, is_whole, notices, results, end, obstacle };
        Ok(Imported { graph, segment })
    }

    /// The values that are read from position `end` on. Constants are left out unless the obstacle
    /// or the outputs need them, since the next segment imports its own.
    fn live_outs(
        &self,
        importer: &mut Importer,
        end: usize,
        obstacle: Option<&Obstacle>,
    ) -> Result<Vec<LiveOut>> {
        let body = &self.bodies.list[self.body];
        let defined =
            body.nodes[self.position..end].iter().flat_map(|node| node.outputs.iter().flatten());
        let non_tensors = self.non_tensors.iter().map(|(symbol, _)| symbol);
        let mut symbols =
            Vec::from_iter(self.symbols.iter().chain(non_tensors).chain(defined).copied());
        symbols.retain(|&symbol| body.needs(symbol, end));
        match obstacle {
            None => symbols.extend(body.outputs.iter().map(|&(symbol, _)| symbol)),
            Some(Obstacle::Undecided) => {}
            Some(_) => symbols.extend(body.nodes[end].inputs.iter().flatten()),
        }
        let (mut results, mut positions) = (BTreeMap::new(), HashMap::new());
        for symbol in symbols {
            let value = match importer.value_of(symbol)? {
                SymbolValue::Tensor(binding) => {
                    let binding = evaluate_if_small(importer, symbol, binding)?;
                    SymbolValue::Tensor(source_of(&mut importer.draft, binding, &mut positions))
                }
                SymbolValue::List(element, members) => {
                    let source = |member| source_of(&mut importer.draft, member, &mut positions);
                    SymbolValue::List(element, members.into_iter().map(source).collect())
                }
                SymbolValue::OpaqueList(earlier) => SymbolValue::OpaqueList(earlier),
                SymbolValue::Absent => SymbolValue::Absent,
            };
            results.insert(symbol, value);
        }
        Ok(results.into_iter().collect())
    }
}

/// Evaluates a small value that follows from shapes and constants, so that the next segment knows
/// it.
fn evaluate_if_small(importer: &mut Importer, symbol: Symbol, binding: Binding) -> Result<Binding> {
    if let Contents::Value(id) = binding.contents
        && importer.draft.request_index_of(id).is_none()
        && !importer.draft.is_sized(id)
        && importer.draft.graph.value(id).shape.elements().is_at_most(MAX_SMALL_ELEMENTS)
        && let Some(tensor) = importer.decided(symbol)?
    {
        return Ok(Binding { contents: Contents::Known(tensor), ..binding });
    }
    Ok(binding)
}

/// Says where a tensor comes from, and makes it a graph output if a node computes it. `positions`
/// maps the values that are outputs already to their positions.
fn source_of(
    draft: &mut Draft,
    Binding { element, contents }: Binding,
    positions: &mut HashMap<ValueId, usize>,
) -> ResultTensor {
    let source = match contents {
        Contents::Known(tensor) => ResultSource::Known(tensor),
        Contents::Empty(_, shape) => ResultSource::Sizes { shape, elements: Vec::new() },
        Contents::Value(id) => match (draft.request_index_of(id), draft.known_sizes(id)) {
            (Some(index), _) => ResultSource::Input(index),
            (None, Some(elements)) => {
                ResultSource::Sizes { shape: draft.graph.value(id).shape.clone(), elements }
            }
            (None, None) => ResultSource::Output(*positions.entry(id).or_insert_with(|| {
                let name = draft.graph.value(id).name.clone();
                let id = if draft.must_stay_constant(id) { draft.add_copy(id, &name) } else { id };
                draft.graph.outputs.push(id);
                draft.graph.outputs.len() - 1
            })),
        },
    };
    ResultTensor::new(element, source)
}

/// Makes the model's outputs those of the graph. Each needs a computed value of its own, so an
/// input, a weight or a repeated output is copied.
fn model_outputs(importer: &mut Importer) -> Result<Vec<LiveOut>> {
    let (bodies, mut results, mut taken) = (importer.bodies, Vec::new(), HashSet::new());
    for (symbol, declared) in &bodies.list[bodies.main()].outputs {
        let name = declared.as_ref().map_or(&bodies[*symbol].name, |declared| &declared.name);
        let Binding { element, contents } = importer.binding(*symbol)?;
        let result = |source| (*symbol, SymbolValue::Tensor(ResultTensor::new(element, source)));
        if importer.shape_of(&contents).contains(&0.into())
            && let Some(tensor) = importer.decided(*symbol)?
        {
            results.push(result(ResultSource::Known(tensor)));
            continue;
        }
        let mut id = importer.graph_value(*symbol)?;
        let draft = &mut importer.draft;
        let is_given = draft.graph.value(id).data.is_some() || draft.request_index_of(id).is_some();
        if is_given || draft.must_stay_constant(id) || !taken.insert(id) {
            id = draft.add_copy(id, name);
        }
        let graph = &mut importer.draft.graph;
        // After an Identity node, the value still has the name of that node's input.
        graph.values[id.0].name.clone_from(name);
        results.push(result(ResultSource::Output(graph.outputs.len())));
        graph.outputs.push(id);
    }
    Ok(results)
}
