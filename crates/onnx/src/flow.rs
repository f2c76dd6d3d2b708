//! Runs a body: its segments through an [`Engine`], and what lies between them here.

use std::collections::BTreeMap;
use std::sync::Arc;

use tunesmith_ir::{DType, Tensor};

use crate::bodies::{Bodies, Node, Symbol};
use crate::call::Routine;
use crate::control::Control;
use crate::element::Element;
use crate::error::Error;
use crate::import::{Obstacle, check_outputs};
use crate::segment::{Request, Segment, Source};

/// A row-major array, the caller's or our own.
#[derive(Clone)]
pub enum Array<'a> {
    /// Its bytes are as many as its type and shape call for.
    Borrowed(DType, &'a [i64], &'a [u8]),
    Shared(Arc<Tensor>),
}

/// A value while the model runs.
#[derive(Clone)]
pub struct Item<'a> {
    pub array: Array<'a>,
    pub(crate) element: Element,
    /// Whether it follows from shapes and constants, so that a plan may rely on its elements.
    pub(crate) is_fixed: bool,
}

/// What compiles and runs segments.
pub trait Engine {
    type Error: From<Error>;

    /// A segment that holds for the request, and what its graph gives for the request's items.
    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<Tensor>), Self::Error>;
}

pub(crate) type Items<'a> = BTreeMap<Symbol, Item<'a>>;

impl Array<'_> {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Borrowed(dtype, ..) => *dtype,
            Self::Shared(tensor) => tensor.dtype(),
        }
    }

    pub fn shape(&self) -> &[i64] {
        match self {
            Self::Borrowed(_, shape, _) => shape,
            Self::Shared(tensor) => tensor.shape(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(.., bytes) => bytes,
            Self::Shared(tensor) => tensor.bytes(),
        }
    }

    pub fn to_shared(&self) -> Arc<Tensor> {
        match self {
            Self::Borrowed(dtype, shape, bytes) => {
                Tensor::from_bytes(*dtype, shape.to_vec(), bytes).expect("the bytes fit").into()
            }
            Self::Shared(tensor) => Arc::clone(tensor),
        }
    }
}

impl<'a> Item<'a> {
    pub(crate) fn new(array: Array<'a>, element: Element) -> Self {
        Self { array, element, is_fixed: false }
    }

    pub(crate) fn owning(tensor: Tensor, element: Element) -> Self {
        Self::new(Array::Shared(tensor.into()), element)
    }
}

/// Runs one of the bodies on its inputs. `outer` holds what it captures.
pub(crate) fn run_body<'a, E: Engine>(
    bodies: &Bodies,
    body: usize,
    inputs: Vec<Item<'a>>,
    outer: &Items<'a>,
    engine: &mut E,
) -> Result<Vec<Item<'a>>, E::Error> {
    let own = &bodies.list[body];
    let mut alive: Items = own.inputs.iter().copied().zip(inputs).collect();
    alive.extend(own.captured.iter().map(|symbol| (*symbol, outer[symbol].clone())));
    let mut position = 0;
    loop {
        let (symbols, items): (Vec<_>, Vec<_>) = alive.into_iter().unzip();
        let request = Request { bodies, body, position, symbols: &symbols, items: &items };
        let (segment, outputs) = engine.run(&request)?;
        let outputs: Vec<_> = outputs.into_iter().map(Arc::new).collect();
        let item = |element: Element, source: &Source| match source {
            Source::Item(at) => Item { element, ..items[*at].clone() },
            Source::Output(at) => Item::new(Array::Shared(Arc::clone(&outputs[*at])), element),
            Source::Known(tensor) => {
                Item { array: Array::Shared(Arc::clone(tensor)), element, is_fixed: true }
            }
        };
        alive = segment.results.iter().map(|own| (own.0, item(own.1, &own.2))).collect();

        position = segment.end;
        let results = match &segment.obstacle {
            None => return Ok(own.outputs.iter().map(|output| alive[&output.0].clone()).collect()),
            Some(Obstacle::Undecided) => continue,
            Some(Obstacle::Routine(routine, declared)) => {
                run_routine(&own.nodes[position], routine, declared, &alive, bodies)
                    .map_err(|error| error.within(own.nodes[position].proto.place()))?
            }
            Some(Obstacle::Control) => {
                let node = &own.nodes[position];
                Control::of(node, bodies)?.run(node, bodies, &alive, engine)?
            }
        };
        let named = own.nodes[position].outputs.iter().zip(results);
        alive.extend(named.filter_map(|(symbol, item)| Some(((*symbol)?, item))));
        position += 1;
        alive.retain(|&symbol, _| own.needs(symbol, position) && !bodies.is_constant(symbol));
    }
}

fn run_routine<'a>(
    node: &Node,
    routine: &Routine,
    declared: &[Option<Element>],
    alive: &Items,
    bodies: &Bodies,
) -> Result<Vec<Item<'a>>, Error> {
    let given: Vec<_> =
        node.inputs.iter().map(|own| own.map(|own| alive[&own].array.to_shared())).collect();
    let results = routine(&given.iter().map(Option::as_deref).collect::<Vec<_>>())?;
    check_outputs(node, results.len(), bodies)?;
    let items = results.into_iter().enumerate().map(|(number, tensor)| {
        let operands = node.inputs.iter().flatten().map(|own| alive[own].element);
        let element = Element::of_result(tensor.dtype(), declared.get(number), operands);
        Item::owning(tensor, element)
    });
    Ok(items.collect())
}
