//! Runs a body: its segments through an [`Engine`], and what lies between them here.

use std::collections::BTreeMap;
use std::sync::Arc;

use tunesmith_ir::Tensor;

use crate::bodies::{Bodies, Node, Symbol};
use crate::control::Control;
use crate::element::Element;
use crate::error::Error;
use crate::import::{Meaning, Obstacle, check_outputs};
use crate::op_call::HostRoutine;
use crate::segment::{Request, Segment, Source};
use crate::values::{Array, Datum, Item, List};
use crate::{chunking, lists, ops};

/// What compiles and runs segments.
pub trait Engine {
    type Error: From<Error>;

    /// A segment that holds for the request, and what its graph gives for the request's items.
    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<Tensor>), Self::Error>;
}

/// The values that a later node or an output will read.
pub(crate) type Alive<'a> = BTreeMap<Symbol, Datum<'a>>;

/// Runs one of the bodies on its inputs. `outer` holds what it captures.
pub(crate) fn run_body<'a, E: Engine>(
    bodies: &Bodies,
    body: usize,
    inputs: Vec<Datum<'a>>,
    outer: &Alive<'a>,
    engine: &mut E,
) -> Result<Vec<Datum<'a>>, E::Error> {
    let own = &bodies.list[body];
    let mut alive: Alive = own.inputs.iter().copied().zip(inputs).collect();
    alive.extend(own.captured.iter().map(|symbol| (*symbol, outer[symbol].clone())));
    let mut position = 0;
    loop {
        let segment;
        (segment, alive) = run_segment(bodies, [body, position], alive, engine)?;
        position = segment.end;
        let Some(obstacle) = &segment.obstacle else {
            return Ok(own.outputs.iter().map(|output| alive[&output.0].clone()).collect());
        };
        let node = &own.nodes[position];
        let here = |error: Error| error.within(node.proto.place());
        let results = match obstacle {
            Obstacle::Undecided => continue,
            Obstacle::HostRoutine(routine, declared) => {
                run_routine(node, routine, declared, &alive, bodies).map_err(here)?
            }
            Obstacle::List(operation) => vec![lists::run(*operation, node, &alive).map_err(here)?],
            Obstacle::Control => Control::of(node, bodies)?.run(node, bodies, &alive, engine)?,
            Obstacle::Chunking(plan) => plan.run(node, bodies, &alive, engine)?,
        };
        let named = node.outputs.iter().zip(results);
        alive.extend(named.filter_map(|(symbol, datum)| Some(((*symbol)?, datum))));
        position += 1;
        alive.retain(|&symbol, _| own.needs(symbol, position) && !bodies.is_constant(symbol));
    }
}

/// The segment that starts at a position in a body, and what is alive after it.
fn run_segment<'a, E: Engine>(
    bodies: &Bodies,
    [body, position]: [usize; 2],
    alive: Alive<'a>,
    engine: &mut E,
) -> Result<(Arc<Segment>, Alive<'a>), E::Error> {
    let (mut symbols, mut items, mut others) = (Vec::new(), Vec::new(), Alive::new());
    for (symbol, datum) in alive {
        if let Datum::Tensor(item) = datum {
            symbols.push(symbol);
            items.push(item);
        } else {
            others.insert(symbol, datum);
        }
    }
    let (symbols, items, others) = (&symbols[..], &items[..], &others);
    let max_unrolled_steps = chunking::MAX_UNROLLED_STEPS;
    let request = Request { bodies, body, position, symbols, items, others, max_unrolled_steps };
    let (segment, outputs) = engine.run(&request)?;

    let outputs: Vec<_> = outputs.into_iter().map(Arc::new).collect();
    let item = |&(element, ref source): &(Element, Source)| match source {
        Source::Item(at) => Item { element, ..items[*at].clone() },
        Source::Output(at) => Item::new(Array::Shared(Arc::clone(&outputs[*at])), element),
        Source::Known(tensor) => {
            Item { array: Array::Shared(Arc::clone(tensor)), element, is_fixed: true }
        }
    };
    let datum = |meaning: &Meaning<_>| match meaning {
        Meaning::Tensor(own) => Datum::Tensor(item(own)),
        Meaning::List(element, members) => {
            let members = members.iter().map(|own| item(own).array.to_shared());
            Datum::List(List::new(*element, members.collect()))
        }
        Meaning::Passed(symbol) => others[symbol].clone(),
        Meaning::Absent => Datum::Absent,
    };
    let alive = segment.results.iter().map(|(symbol, own)| (*symbol, datum(own))).collect();
    Ok((segment, alive))
}

fn run_routine<'a>(
    node: &Node,
    routine: &HostRoutine,
    declared: &[Option<Element>],
    alive: &Alive,
    bodies: &Bodies,
) -> Result<Vec<Datum<'a>>, Error> {
    let items = node.inputs.iter().map(|own| own.map(|own| alive[&own].tensor()).transpose());
    let items = items.collect::<Result<Vec<_>, _>>()?;
    let given: Vec<_> = items.iter().map(|own| own.map(|item| item.array.to_shared())).collect();
    let results = routine(&given.iter().map(Option::as_deref).collect::<Vec<_>>())?;
    let operands = || items.iter().flatten().map(|item| item.element);
    if let Some(element) = operands().next().filter(|_| ops::gives_list(&node.proto)) {
        check_outputs(node, 1, bodies)?;
        let members = results.into_iter().map(Arc::new).collect();
        return Ok(vec![Datum::List(List::new(element, members))]);
    }
    check_outputs(node, results.len(), bodies)?;
    let outputs = results.into_iter().enumerate().map(|(number, tensor)| {
        let element = Element::of_result(tensor.dtype(), declared.get(number), operands());
        Datum::Tensor(Item::owning(tensor, element))
    });
    Ok(outputs.collect())
}
