//! Runs Loop and SequenceMap nodes.

use tunesmith_compile::Result;
use tunesmith_ir::Data;
use tunesmith_onnx::{self as onnx, BodyNode, Element, LiveTensor, Loop, Symbol, refuse, require};

use super::datum::{Datum, List};
use super::stacking::{FIRST_AXIS, stack};
use super::{BodyWalker, LiveValues};

impl BodyWalker<'_> {
    /// Returns the final carried values, and then the stacked outputs.
    pub(super) fn run_loop<'a>(
        &mut self,
        Loop { body, max_trips, condition, carried }: &Loop,
        node: &BodyNode,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let here = |error| node.locate(error);
        let holds = |condition: &Datum| condition.condition().map_err(here);
        let max_trips = max_trips.map(|symbol| trip_count(&live[&symbol]));
        let max_trips = max_trips.transpose().map_err(here)?;
        // A loop with only a trip count ignores the condition that its body gives.
        let is_counted = condition.is_none() && max_trips.is_some();
        let mut goes_on = condition.map_or(Ok(true), |symbol| holds(&live[&symbol]))?;
        let stacked_outputs = &self.bodies.list[*body].outputs[1 + carried.len()..];
        // A plan specialized on the carried elements would be compiled anew for each trip.
        let mut state: Vec<_> = carried.iter().map(|symbol| live[symbol].unfixed()).collect();
        let (mut slices, mut trip) = (vec![Vec::new(); stacked_outputs.len()], 0);
        while goes_on && max_trips.is_none_or(|max_trips| trip < max_trips) {
            let counters = [Data::I64(vec![trip]), Data::Bool(vec![true])].map(LiveTensor::scalar);
            let inputs = counters.into_iter().map(Datum::Tensor).chain(state.clone()).collect();
            let results = self.run_body(*body, inputs, live)?;
            goes_on = is_counted || holds(&results[0])?;
            state = results[1..].iter().zip(&state).map(|(new, old)| new.carried(old)).collect();
            let new_slices = results.into_iter().skip(1 + carried.len());
            slices.iter_mut().zip(new_slices).for_each(|(slices, slice)| slices.push(slice));
            trip += 1;
        }
        for (slices, (_, declared)) in slices.iter().zip(stacked_outputs) {
            state.push(stack(slices, FIRST_AXIS, declared.as_ref()).map_err(here)?);
        }
        Ok(state)
    }

    /// Returns a list for each of the body's outputs. Each run gets a tensor input whole.
    pub(super) fn run_sequence_map<'a>(
        &mut self,
        body: usize,
        inputs: &[Symbol],
        node: &BodyNode,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let here = |error| node.locate(error);
        let inputs: Vec<_> = inputs.iter().map(|symbol| &live[symbol]).collect();
        let empty_lists = self.bodies.list[body].outputs.iter().map(|(_, declared)| {
            let element = declared.as_ref().map_or(Element::Float, |declared| declared.element);
            List::new(element, Vec::new())
        });
        let mut lists: Vec<_> = empty_lists.collect();
        for at in 0..common_length(&inputs).map_err(here)? {
            let members = inputs.iter().map(|&input| match input {
                Datum::List(list) => Datum::Tensor(list.member(at)),
                other => other.clone(),
            });
            let results = self.run_body(body, members.collect(), live)?;
            for (list, result) in lists.iter_mut().zip(results) {
                *list = list.inserted(at, result.tensor().map_err(here)?);
            }
        }
        Ok(lists.into_iter().map(Datum::List).collect())
    }
}

fn trip_count(trips: &Datum) -> onnx::Result<i64> {
    let array = &trips.tensor()?.array;
    match array.to_shared().data() {
        Data::I64(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its trip count is {}{:?}, not one i64", array.dtype(), array.shape()),
    }
}

/// The length that all lists among the inputs must have. The first input must be a list.
fn common_length(inputs: &[&Datum]) -> onnx::Result<usize> {
    let length =
        |input: &&Datum| if let Datum::List(list) = input { Some(list.len()) } else { None };
    let Some(first) = inputs.first().and_then(length) else {
        refuse!("its first input must be a sequence")
    };
    let lengths: Vec<_> = inputs.iter().filter_map(length).collect();
    let agree = lengths.iter().all(|&length| length == first);
    require!(agree, "its sequences have lengths {lengths:?}");
    Ok(first)
}
