//! A segment: the nodes of a body that one plan can run, from some position on.
//!
//! Most models are one segment. A segment ends before an [`Obstacle`], such as a node whose shape
//! depends on data, a host routine, or a loop that cannot be a region of the graph.

use std::sync::Arc;

use tunesmith_ir::{DType, Data, Graph, Size, Tensor};

use crate::bodies::Symbol;
use crate::control::Control;
use crate::domain::Domain;
use crate::element::Element;
use crate::error::Result;
use crate::lists::ListOperation;
use crate::op_call::HostRoutine;
use crate::openness::Openness;
use crate::tensors::{self, evaluate};
use crate::values::{Array, LiveTensor};

/// How a segment's graph connects to the rest of the model. The graph itself is in [`Imported`].
pub struct Segment {
    /// The [key](crate::Request::key) of the request that it was imported for.
    pub key: Vec<i64>,
    /// For each of the graph's inputs, the position of its tensor in the request.
    pub feeds: Vec<usize>,
    /// The requests with that key which it serves.
    pub domain: Domain,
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
}

/// A symbol that is live after a segment, with its tensors.
pub type LiveOut = (Symbol, SymbolValue<ResultTensor>);

/// A tensor that is live after a segment.
#[derive(Clone, PartialEq)]
pub struct ResultTensor {
    pub element: Element,
    pub source: ResultSource,
    pub openness: Openness,
}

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
    /// Elements that the importer worked out.
    Known(Arc<Tensor>),
    /// Integers that follow from open sizes, or an empty tensor whose shape does.
    Sizes { shape: Vec<Size>, elements: Vec<Size> },
}

/// Why a node could not join a segment's graph, with what is needed to run it between plans.
pub enum Obstacle {
    /// The node needs elements that only running the nodes before it can give. The next segment
    /// starts with it.
    Undecided,
    /// The node runs as host code.
    HostRoutine(RoutineCall),
    /// The node is a loop or an If that can be neither inlined nor a region.
    Control(Control),
    /// The node works on a list whose members, or the position in it, are known only at run time,
    /// or joins a list that is too long for a graph.
    List(ListOperation),
}

/// A node's host routine, and how its results become the node's outputs.
pub struct RoutineCall {
    pub routine: HostRoutine,
    /// Whether the results are the members of one list, and not one output each.
    pub gives_list: bool,
    /// The element types that the operator's definition declared, by output.
    pub(crate) declared: Vec<Option<Element>>,
    /// The shapes that it [expects](crate::op_call::OpCall::expect_shape), by output.
    pub(crate) shapes: Vec<Vec<Option<Size>>>,
    pub(crate) openness: Vec<Openness>,
}

impl RoutineCall {
    /// Which dimensions of an output are open. For a list, those of its members.
    pub fn output_openness(&self, output: usize) -> Openness {
        self.openness.get(output).cloned().unwrap_or_default()
    }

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

impl ResultTensor {
    pub(crate) fn new(element: Element, source: ResultSource) -> Self {
        Self { element, source, openness: Openness::default() }
    }

    /// The tensor in one call, given the request's tensors, the values that [`Segment::bind`] gave
    /// for them, and the graph's outputs.
    pub fn live<'a>(
        &self,
        inputs: &[LiveTensor<'a>],
        values: &[i64],
        outputs: &[Arc<Tensor>],
    ) -> Result<LiveTensor<'a>> {
        let (array, is_fixed) = match &self.source {
            ResultSource::Input(at) => (inputs[*at].array.clone(), inputs[*at].is_fixed),
            ResultSource::Output(at) => (Array::Shared(Arc::clone(&outputs[*at])), false),
            ResultSource::Known(tensor) => (Array::Shared(Arc::clone(tensor)), true),
            ResultSource::Sizes { shape, elements } => {
                let (shape, elements) = (evaluate(shape, values)?, evaluate(elements, values)?);
                tensors::check_shape(&shape)?;
                let tensor = match self.element.carrier() {
                    dtype if elements.is_empty() => Tensor::from_bytes(dtype, shape, &[]),
                    DType::I32 => {
                        Tensor::new(shape, Data::I32(elements.iter().map(|&n| n as i32).collect()))
                    }
                    _ => Tensor::new(shape, Data::I64(elements)),
                };
                (Array::Shared(tensor.expect("the elements fill the shape").into()), true)
            }
        };
        Ok(LiveTensor { array, element: self.element, is_fixed, openness: self.openness.clone() })
    }
}

impl Segment {
    /// The values of the graph's symbols by number, if the segment serves a request with its key
    /// and these tensors.
    pub fn bind(&self, tensors: &[LiveTensor]) -> Option<Vec<i64>> {
        self.domain.bind(tensors)
    }

    /// For a segment that is a whole model, the outputs that have no elements, each with its
    /// position. The graph lacks these.
    pub fn empty_outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.results.iter().enumerate().filter_map(|(at, (_, value))| match value {
            SymbolValue::Tensor(ResultTensor { source: ResultSource::Known(tensor), .. }) => {
                tensor.bytes().is_empty().then_some((at, &**tensor))
            }
            _ => None,
        })
    }
}
