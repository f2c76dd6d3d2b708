//! Imports the segment that starts at a given node, for the values that are live there.

use std::collections::{BTreeMap, HashMap, HashSet};

use tunesmith_ir::{Func, Role, ValueId};

use crate::bodies::{Bodies, Symbol};
use crate::chunking::MAX_UNROLLED_STEPS;
use crate::draft::Draft;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::import::{Binding, Contents, Importer};
use crate::segment::{Imported, LiveOut, Obstacle, ResultSource, Segment, SymbolValue};
use crate::tensors;
use crate::values::LiveTensor;

/// A value that follows from shapes stays known in the next segment if it is no larger than this.
const MAX_FIXED_ELEMENTS: i64 = 64;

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
    /// A key for the position in the model. Requests that differ only in their tensors' shapes and
    /// elements have the same key.
    pub fn key(&self) -> Vec<i64> {
        let kinds = self
            .tensors
            .iter()
            .map(|tensor| 2 * tensor.element as i64 + i64::from(tensor.is_fixed));
        let mut key = vec![self.body as i64, self.position as i64, self.tensors.len() as i64];
        key.extend(kinds);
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

    /// Imports the segment that starts here, as if the live tensors had these shapes.
    pub fn import(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        self.import_unrolling(shapes, MAX_UNROLLED_STEPS)
    }

    /// Like [`Self::import`], with a limit on the steps of a recurrent layer that is unrolled.
    pub(crate) fn import_unrolling(&self, shapes: &[Vec<i64>], max_steps: i64) -> Result<Imported> {
        let (bodies, body) = (self.bodies, &self.bodies.list[self.body]);
        let mut importer = Importer::new(bodies, Draft::new(self.tensors), max_steps);
        for (at, (&symbol, shape)) in self.symbols.iter().zip(shapes).enumerate() {
            let (name, element) = (&bodies[symbol].name, self.tensors[at].element);
            let contents = match tensors::count(shape).map_err(|e| e.within(format!("`{name}`")))? {
                0 => Contents::Known(tensors::empty(element.carrier(), shape).into()),
                _ => Contents::Value(importer.draft.add_input(name, at, shape)),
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
        let Importer {
            draft: Draft { mut graph, guards, evaluations, feeds, .. }, notices, ..
        } = importer;
        if self.body != bodies.main() || obstacle.is_some() {
            graph.segment_outputs.clone_from(&graph.outputs);
        }
        let is_whole = spans_model
            && guards.is_empty()
            && (feeds.len(), graph.outputs.len()) == (self.tensors.len(), body.outputs.len());
        let notices = notices.into_iter().collect();
        let segment =
            Segment { key: self.key(), feeds, guards, is_whole, notices, results, end, obstacle };
        Ok(Imported { graph, segment, evaluations })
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
        && importer.draft.graph.value(id).shape.iter().product::<i64>() <= MAX_FIXED_ELEMENTS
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
) -> (Element, ResultSource) {
    let source = match contents {
        Contents::Known(tensor) => ResultSource::Known(tensor),
        Contents::Value(id) => {
            draft.request_index_of(id).map(ResultSource::Input).unwrap_or_else(|| {
                let outputs = &mut draft.graph.outputs;
                ResultSource::Output(*positions.entry(id).or_insert_with(|| {
                    outputs.push(id);
                    outputs.len() - 1
                }))
            })
        }
    };
    (element, source)
}

/// Makes the model's outputs those of the graph. Each needs a computed value of its own, so an
/// input, a weight or a repeated output is copied.
fn model_outputs(importer: &mut Importer) -> Result<Vec<LiveOut>> {
    let (bodies, mut results, mut taken) = (importer.bodies, Vec::new(), HashSet::new());
    for (symbol, declared) in &bodies.list[bodies.main()].outputs {
        let name = declared.as_ref().map_or(&bodies[*symbol].name, |declared| &declared.name);
        let Binding { element, contents } = importer.binding(*symbol)?;
        if let Contents::Known(tensor) = contents
            && tensor.bytes().is_empty()
        {
            results.push((*symbol, SymbolValue::Tensor((element, ResultSource::Known(tensor)))));
            continue;
        }
        let mut id = importer.graph_value(*symbol)?;
        let (draft, value) = (&importer.draft, importer.draft.graph.value(id));
        if value.data.is_some() || draft.request_index_of(id).is_some() || !taken.insert(id) {
            let mut func = Func::copy(value.dtype, &value.shape);
            if value.data.is_some() {
                func.tensors[0].role = Role::Constant;
            }
            id = importer.draft.add_node(name, func, vec![id], name);
        }
        let graph = &mut importer.draft.graph;
        // After an Identity node, the value still has the name of that node's input.
        graph.values[id.0].name.clone_from(name);
        results.push((
            *symbol,
            SymbolValue::Tensor((element, ResultSource::Output(graph.outputs.len()))),
        ));
        graph.outputs.push(id);
    }
    Ok(results)
}
