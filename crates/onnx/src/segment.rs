//! A segment: the nodes of a body that one plan can run, from some position on.
//!
//! Most models are one segment. A segment ends before an [`Obstacle`], such as a node whose shape
//! depends on data, a host routine, or a loop.

use std::sync::Arc;

use tunesmith_ir::{DType, Graph, Tensor};

use crate::bodies::Symbol;
use crate::chunking::Chunking;
use crate::control::Control;
use crate::draft::Evaluation;
use crate::element::Element;
use crate::lists::ListOperation;
use crate::op_call::HostRoutine;
use crate::values::LiveTensor;

/// How a segment's graph connects to the rest of the model. The graph itself is in [`Imported`].
pub struct Segment {
    /// The [key](crate::Request::key) of the request that it was imported for.
    pub key: Vec<i64>,
    /// For each of the graph's inputs, the position of its tensor in the request.
    pub feeds: Vec<usize>,
    /// The request's tensors whose elements the importer relied on, by position, with those
    /// elements. The segment is valid only for requests that have the same.
    pub guards: Vec<(usize, Arc<Tensor>)>,
    /// Whether it is the whole model, with the graph's inputs and outputs as the model's.
    pub is_whole: bool,
    /// Remarks for the user, such as that half-precision arithmetic runs in `f32`.
    pub notices: Vec<String>,
    /// The symbols that are live after the segment, and where their values come from.
    pub results: Vec<LiveOut>,
    /// The position in the body of the first node after the segment.
    pub end: usize,
    /// What kept that node out of the segment, or `None` if the body ends there.
    pub obstacle: Option<Obstacle>,
}

/// A segment with its graph.
pub struct Imported {
    /// The graph has no outputs if nothing needs computing.
    pub graph: Graph,
    pub segment: Segment,
    pub(crate) evaluations: Vec<Evaluation>,
}

/// A symbol that is live after a segment, with the type and the source of each of its tensors.
pub type LiveOut = (Symbol, SymbolValue<(Element, ResultSource)>);

/// What a symbol stands for within a segment, with a `T` for each tensor.
#[derive(Clone, PartialEq)]
pub enum SymbolValue<T> {
    Tensor(T),
    List(Element, Vec<T>),
    /// The list that the given symbol held before the segment, which cannot see its members.
    OpaqueList(Symbol),
    /// An optional that is empty.
    Absent,
}

/// Where a tensor that is live after a segment comes from.
#[derive(Clone, PartialEq)]
pub enum ResultSource {
    /// The request's tensor at this position, unchanged.
    Input(usize),
    /// The graph's output at this position.
    Output(usize),
    /// ElementSource that the importer worked out.
    Known(Arc<Tensor>),
}

/// Why a node could not join a segment's graph, with what is needed to run it between plans.
pub enum Obstacle {
    /// The node needs elements that only running the nodes before it can give. The next segment
    /// starts with it.
    Undecided,
    /// The node runs as host code.
    HostRoutine(RoutineCall),
    /// The node is a loop, or an If whose branch has an obstacle inside.
    Control(Control),
    /// The node works on a list whose members, or the position in it, are known only at run time,
    /// or joins a list that is too long for a graph.
    List(ListOperation),
    /// The node is a recurrent layer with too many steps to unroll.
    Chunking(Chunking),
}

/// A node's host routine, and how its results become the node's outputs.
pub struct RoutineCall {
    pub routine: HostRoutine,
    /// Whether the results are the members of one list, and not one output each.
    pub gives_list: bool,
    /// The element types that the operator's definition declared, by output.
    pub(crate) declared: Vec<Option<Element>>,
}

impl RoutineCall {
    /// The element type of an output that is stored as `dtype`, given the types of the inputs.
    pub fn output_element(
        &self,
        output: usize,
        dtype: DType,
        inputs: impl Iterator<Item = Element>,
    ) -> Element {
        Element::of_result(dtype, self.declared.get(output), inputs)
    }
}

impl Segment {
    /// Whether a request's tensors satisfy the guards.
    pub fn holds_for(&self, tensors: &[LiveTensor]) -> bool {
        self.guards.iter().all(|(index, tensor)| tensors[*index].array.bytes() == tensor.bytes())
    }

    /// For a segment that is a whole model, the outputs that have no elements, each with its
    /// position. The graph lacks these.
    pub fn empty_outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.results.iter().enumerate().filter_map(|(at, (_, value))| match value {
            SymbolValue::Tensor((_, ResultSource::Known(tensor))) if tensor.bytes().is_empty() => {
                Some((at, &**tensor))
            }
            _ => None,
        })
    }
}
