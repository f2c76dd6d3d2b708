//! A segment: the nodes of a body that one plan can run, from some position on.
//!
//! Most models are one segment. One ends before a node whose shape depends on data, a plain
//! routine, or a loop.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tunesmith_ir::{Func, Graph, Role, Tensor, ValueId};

use crate::bodies::{Bodies, Symbol};
use crate::draft::{Draft, Evaluation};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::flow::Alive;
use crate::import::{Binding, Importer, Meaning, Obstacle, Place};
use crate::tensors;
use crate::values::{Datum, Item};

/// A value that follows from shapes stays known in the next segment if it is no larger than this.
const FIXED_ELEMENTS: i64 = 64;

/// A place in a model, and the values that are alive there.
pub struct Request<'a> {
    pub(crate) bodies: &'a Bodies,
    pub(crate) body: usize,
    pub(crate) position: usize,
    pub(crate) symbols: &'a [Symbol],
    pub items: &'a [Item<'a>],
    /// The lists, and the optionals that are empty.
    pub(crate) others: &'a Alive<'a>,
    /// The most steps of a recurrent layer that may be written out.
    pub(crate) max_unrolled_steps: i64,
}

/// Where a value that outlives a segment comes from.
#[derive(Clone, PartialEq)]
pub(crate) enum Source {
    Item(usize),
    Output(usize),
    Known(Arc<Tensor>),
}

/// A symbol that outlives a segment.
type Survivor = (Symbol, Meaning<(Element, Source)>);

/// All of a segment but its graph.
pub struct Segment {
    /// The [place](Request::place) of its request.
    pub place: Vec<i64>,
    /// For each of the graph's inputs, the position of its item.
    pub feeds: Vec<usize>,
    /// The items whose elements must be these for the segment to hold.
    pub guards: Vec<(usize, Arc<Tensor>)>,
    /// Whether it is the whole model, with the graph's inputs and outputs as the model's.
    pub is_whole: bool,
    pub notices: Vec<String>,
    pub(crate) results: Vec<Survivor>,
    /// The position of the first node after it, and what kept that node out.
    pub(crate) end: usize,
    pub(crate) obstacle: Option<Obstacle>,
}

pub struct Imported {
    /// It has no outputs if nothing needs computing.
    pub graph: Graph,
    pub segment: Segment,
    pub(crate) evaluations: Vec<Evaluation>,
}

impl Segment {
    pub fn holds_for(&self, items: &[Item]) -> bool {
        self.guards.iter().all(|(item, tensor)| items[*item].array.bytes() == tensor.bytes())
    }

    /// If it runs a whole model: the outputs with no elements, which its graph lacks, by position.
    pub fn empty_outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.results.iter().enumerate().filter_map(|(at, (_, meaning))| match meaning {
            Meaning::Tensor((_, Source::Known(own))) if own.bytes().is_empty() => {
                Some((at, &**own))
            }
            _ => None,
        })
    }
}

impl Request<'_> {
    /// The same for requests that differ at most in their items' shapes and elements.
    pub fn place(&self) -> Vec<i64> {
        let kinds =
            self.items.iter().map(|item| 2 * item.element as i64 + i64::from(item.is_fixed));
        let mut place = vec![self.body as i64, self.position as i64, self.items.len() as i64];
        place.extend(kinds);
        for (symbol, datum) in self.others {
            place.push(2 * symbol.number() + i64::from(matches!(datum, Datum::Absent)));
        }
        // A model has other bodies when initializers are fed.
        place.extend(self.bodies.fed.iter().map(|symbol| -1 - symbol.number()));
        place
    }

    pub fn shapes(&self) -> Vec<Vec<i64>> {
        self.items.iter().map(|item| item.array.shape().to_vec()).collect()
    }

    /// The segment that starts here, if the items had these shapes.
    pub fn import(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let (bodies, body) = (self.bodies, &self.bodies.list[self.body]);
        let mut importer = Importer::new(bodies, Draft::new(self.items), self.max_unrolled_steps);
        for (at, (&symbol, shape)) in self.symbols.iter().zip(shapes).enumerate() {
            let (name, element) = (&bodies[symbol].name, self.items[at].element);
            let place = match tensors::count(shape).map_err(|e| e.within(format!("`{name}`")))? {
                0 => Place::Known(tensors::empty(element.carrier(), shape).into()),
                _ => Place::Value(importer.draft.add_input(name, at, shape)),
            };
            importer.define(symbol, Meaning::Tensor(Binding { element, place }));
        }
        for (&symbol, datum) in self.others {
            let is_absent = matches!(datum, Datum::Absent);
            importer
                .define(symbol, if is_absent { Meaning::Absent } else { Meaning::Passed(symbol) });
        }
        let (mut end, mut obstacle) = (self.position, None);
        while let (Some(node), None) = (body.nodes.get(end), &obstacle) {
            obstacle = importer.add_node(node)?;
            end += usize::from(obstacle.is_none());
        }
        if end == self.position && matches!(obstacle, Some(Obstacle::Undecided)) {
            return Err(Error::Undecided);
        }

        let is_all = self.body == bodies.main()
            && self.position == 0
            && obstacle.is_none()
            && body
                .outputs
                .iter()
                .all(|(symbol, _)| matches!(importer.meaning(*symbol), Ok(Meaning::Tensor(_))));
        let results = match is_all {
            true => model_outputs(&mut importer)?,
            false => self.survivors(&mut importer, end, obstacle.as_ref())?,
        };
        let Importer {
            draft: Draft { mut graph, guards, evaluations, feeds, .. }, notices, ..
        } = importer;
        if self.body != bodies.main() || obstacle.is_some() {
            graph.handed_on.clone_from(&graph.outputs);
        }
        let is_whole = is_all
            && guards.is_empty()
            && (feeds.len(), graph.outputs.len()) == (self.items.len(), body.outputs.len());
        let notices = notices.into_iter().collect();
        let segment = Segment {
            place: self.place(),
            feeds,
            guards,
            is_whole,
            notices,
            results,
            end,
            obstacle,
        };
        Ok(Imported { graph, segment, evaluations })
    }

    /// What is read from `end` on. The next segment imports constants for itself.
    fn survivors(
        &self,
        importer: &mut Importer,
        end: usize,
        obstacle: Option<&Obstacle>,
    ) -> Result<Vec<Survivor>> {
        let body = &self.bodies.list[self.body];
        let defined =
            body.nodes[self.position..end].iter().flat_map(|node| node.outputs.iter().flatten());
        let mut symbols =
            Vec::from_iter(self.symbols.iter().chain(self.others.keys()).chain(defined).copied());
        symbols.retain(|&symbol| body.needs(symbol, end));
        match obstacle {
            None => symbols.extend(body.outputs.iter().map(|output| output.0)),
            Some(Obstacle::Undecided) => {}
            Some(_) => symbols.extend(body.nodes[end].inputs.iter().flatten()),
        }
        let (mut results, mut positions) = (BTreeMap::new(), HashMap::new());
        for symbol in symbols {
            let meaning = match importer.meaning(symbol)? {
                Meaning::Tensor(binding) => {
                    let binding = fixed_if_small(importer, symbol, binding)?;
                    Meaning::Tensor(source_of(&mut importer.draft, binding, &mut positions))
                }
                Meaning::List(element, members) => {
                    let source = |own| source_of(&mut importer.draft, own, &mut positions);
                    Meaning::List(element, members.into_iter().map(source).collect())
                }
                Meaning::Passed(earlier) => Meaning::Passed(earlier),
                Meaning::Absent => Meaning::Absent,
            };
            results.insert(symbol, meaning);
        }
        Ok(results.into_iter().collect())
    }
}

fn fixed_if_small(importer: &mut Importer, symbol: Symbol, binding: Binding) -> Result<Binding> {
    if let Place::Value(id) = binding.place
        && importer.draft.item_of(id).is_none()
        && importer.draft.graph.value(id).shape.iter().product::<i64>() <= FIXED_ELEMENTS
        && let Some(tensor) = importer.decided(symbol)?
    {
        return Ok(Binding { place: Place::Known(tensor), ..binding });
    }
    Ok(binding)
}

/// `positions` has each value's among the graph's outputs.
fn source_of(
    draft: &mut Draft,
    Binding { element, place }: Binding,
    positions: &mut HashMap<ValueId, usize>,
) -> (Element, Source) {
    let source = match place {
        Place::Known(tensor) => Source::Known(tensor),
        Place::Value(id) => draft.item_of(id).map(Source::Item).unwrap_or_else(|| {
            let outputs = &mut draft.graph.outputs;
            Source::Output(*positions.entry(id).or_insert_with(|| {
                outputs.push(id);
                outputs.len() - 1
            }))
        }),
    };
    (element, source)
}

/// Each output of a model gets a node's value to itself, so an input, a weight or a repeat is copied.
fn model_outputs(importer: &mut Importer) -> Result<Vec<Survivor>> {
    let (bodies, mut results, mut taken) = (importer.bodies, Vec::new(), HashSet::new());
    for (symbol, declared) in &bodies.list[bodies.main()].outputs {
        let name = declared.as_ref().map_or(&bodies[*symbol].name, |own| &own.name);
        let Binding { element, place } = importer.binding(*symbol)?;
        if let Place::Known(tensor) = place
            && tensor.bytes().is_empty()
        {
            results.push((*symbol, Meaning::Tensor((element, Source::Known(tensor)))));
            continue;
        }
        let mut id = importer.place(*symbol)?;
        let (draft, value) = (&importer.draft, importer.draft.graph.value(id));
        if value.data.is_some() || draft.item_of(id).is_some() || !taken.insert(id) {
            let mut func = Func::copy(value.dtype, &value.shape);
            if value.data.is_some() {
                func.tensors[0].role = Role::Constant;
            }
            id = importer.draft.add_node(name, func, vec![id], name);
        }
        let graph = &mut importer.draft.graph;
        // An Identity node may have given the value this name as a second one.
        graph.values[id.0].name.clone_from(name);
        results.push((*symbol, Meaning::Tensor((element, Source::Output(graph.outputs.len())))));
        graph.outputs.push(id);
    }
    Ok(results)
}
