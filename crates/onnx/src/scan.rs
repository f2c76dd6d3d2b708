//! Scan, which runs a body on each step of some tensors, and stacks what the steps give.

use tunesmith_ir::Data;

use crate::axes::axis_position;
use crate::bodies::{Bodies, Node, Symbol};
use crate::control::{region, required};
use crate::error::{Error, Result, refuse, require};
use crate::flow::{Alive, Engine, run_body};
use crate::values::{Array, Datum, Item};
use crate::{Dim, Signature, stacking};

/// The axis of a tensor's steps, and whether they run backwards.
type Steps = (i64, bool);

pub struct Scan {
    body: usize,
    /// The carried values, and then the scanned ones.
    inputs: Vec<Symbol>,
    scanned: Vec<Steps>,
    stacked: Vec<Steps>,
    /// At opset 8, the number of steps for each of the batch.
    lengths: Option<Symbol>,
}

impl Scan {
    pub fn of(node: &Node, bodies: &Bodies) -> Result<Self> {
        let (lengths, inputs) = match (node.opset, &node.inputs[..]) {
            (..9, [lengths, rest @ ..]) => (*lengths, required(rest)?),
            (_, all) => (None, required(all)?),
        };
        let count = node.proto.find("num_scan_inputs").map_or(0, |own| own.i());
        let fits = (1..=inputs.len() as i64).contains(&count);
        require!(fits, "attribute `num_scan_inputs` must be from 1 to {}", inputs.len());
        let carried = inputs.len() - count as usize;
        let body = region(node, bodies, "body", [inputs.len(), node.outputs.len().max(carried)])?;
        let scanned = steps(node, if node.opset < 9 { "" } else { "scan_input_" }, count as usize)?;
        let stacked = steps(node, "scan_output_", bodies.list[body].outputs.len() - carried)?;
        Ok(Self { body, inputs, scanned, stacked, lengths })
    }

    pub fn run<'a, E: Engine>(
        &self,
        node: &Node,
        bodies: &Bodies,
        alive: &Alive<'a>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Datum<'a>>, E::Error> {
        let here = |error: Error| error.within(node.proto.place());
        let inputs: Vec<_> = self.inputs.iter().map(|own| alive[own].unfixed()).collect();
        if node.opset >= 9 {
            return self.run_once(node, bodies, inputs, alive, engine);
        }
        // Every tensor has a batch axis first, and each of the batch is scanned alone.
        let carried = inputs.len() - self.scanned.len();
        let batch = common_length(&inputs, &vec![(0, false); inputs.len()]).map_err(here)?;
        let most = common_length(&inputs[carried..], &vec![(1, false); self.scanned.len()])
            .map_err(here)?;
        let lengths = self.lengths.map(|own| lengths(&alive[&own], batch, most));
        let lengths = lengths.transpose().map_err(here)?;
        let declared = &bodies.list[self.body].outputs;
        let mut rows = vec![Vec::new(); declared.len()];
        for sample in 0..batch {
            let length = lengths.as_ref().map_or(most, |all| all[sample as usize]);
            let own = inputs.iter().enumerate().map(|(at, input)| {
                let item = row(input.tensor()?, (0, false), sample)?;
                let shortened = || Item::owning(item.array.slice(0, 0..length, true), item.element);
                Ok(Datum::Tensor(if at < carried { item.clone() } else { shortened() }))
            });
            let own = own.collect::<Result<_>>().map_err(here)?;
            for (at, result) in
                self.run_once(node, bodies, own, alive, engine)?.into_iter().enumerate()
            {
                rows[at].push(if at < carried {
                    result
                } else {
                    padded(&result, most).map_err(here)?
                });
            }
        }
        let stacks =
            rows.iter().zip(declared).map(|(rows, own)| stack(rows, (0, false), own.1.as_ref()));
        Ok(stacks.collect::<Result<_>>().map_err(here)?)
    }

    fn run_once<'a, E: Engine>(
        &self,
        node: &Node,
        bodies: &Bodies,
        mut state: Vec<Datum<'a>>,
        alive: &Alive<'a>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Datum<'a>>, E::Error> {
        let here = |error: Error| error.within(node.proto.place());
        let carried = state.len() - self.scanned.len();
        let (scanned, mut rows) = (state.split_off(carried), vec![Vec::new(); self.stacked.len()]);
        for step in 0..common_length(&scanned, &self.scanned).map_err(here)? {
            for (whole, &steps) in scanned.iter().zip(&self.scanned) {
                let own = whole.tensor().and_then(|item| row(item, steps, step));
                state.push(Datum::Tensor(own.map_err(here)?));
            }
            let outputs = run_body(bodies, self.body, state, alive, engine)?;
            state = outputs[..carried].iter().map(Datum::unfixed).collect();
            let stepped = outputs.into_iter().skip(carried);
            rows.iter_mut().zip(stepped).for_each(|(rows, row)| rows.push(row));
        }
        let declared = &bodies.list[self.body].outputs[carried..];
        for ((rows, &steps), (_, declared)) in rows.iter().zip(&self.stacked).zip(declared) {
            state.push(stack(rows, steps, declared.as_ref()).map_err(here)?);
        }
        Ok(state)
    }
}

/// How a Scan steps through so many tensors, by the attributes whose names start with `prefix`.
fn steps(node: &Node, prefix: &str, count: usize) -> Result<Vec<Steps>> {
    let list = |part: &str| {
        let name = format!("{prefix}{part}");
        let given = node.proto.find(&name).filter(|own| !own.ints.is_empty());
        let values = given.map_or(vec![0; count], |own| own.ints.clone());
        require!(values.len() == count, "attribute `{name}` must have {count} numbers");
        Ok(values)
    };
    Ok(list("axes")?.into_iter().zip(list("directions")?.into_iter().map(|own| own != 0)).collect())
}

fn common_length(scanned: &[Datum], steps: &[Steps]) -> Result<i64> {
    let lengths = scanned.iter().zip(steps).map(|(own, (axis, _))| {
        let shape = own.tensor()?.array.shape();
        Ok(shape[axis_position(*axis, shape.len())?])
    });
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    require!(lengths.iter().all(|&own| own == lengths[0]), "its inputs have lengths {lengths:?}");
    Ok(lengths[0])
}

fn lengths(given: &Datum, batch: i64, most: i64) -> Result<Vec<i64>> {
    match given.tensor()?.array.to_shared().data() {
        Data::I64(all)
            if all.len() as i64 == batch && all.iter().all(|own| (0..=most).contains(own)) =>
        {
            Ok(all.clone())
        }
        _ => refuse!("its sequence_lens must be {batch} numbers from 0 to {most}"),
    }
}

/// One step of a tensor.
fn row<'a>(whole: &Item, (axis, backwards): Steps, step: i64) -> Result<Item<'a>> {
    let shape = whole.array.shape();
    let axis = axis_position(axis, shape.len())?;
    let at = if backwards { shape[axis] - 1 - step } else { step };
    Ok(Item::owning(whole.array.slice(axis, at..at + 1, false), whole.element))
}

/// Stacked steps, with zeros after them up to `length`.
fn padded<'a>(steps: &Datum<'a>, length: i64) -> Result<Datum<'a>> {
    let Item { array, element, .. } = steps.tensor()?;
    let rest = [&[length - array.shape()[0]], &array.shape()[1..]].concat();
    let zeros = Array::Shared(stacking::zeros(array.dtype(), &rest)?.into());
    Ok(Datum::Tensor(Item::owning(stacking::joined(&[array.clone(), zeros], 0, false)?, *element)))
}

/// A tensor of these steps. With none, only the file can say what a step would have been like.
pub fn stack<'a>(
    rows: &[Datum],
    (axis, backwards): Steps,
    declared: Option<&Signature>,
) -> Result<Datum<'a>> {
    let Some(first) = rows.first() else {
        let Some(Signature { element, dims, .. }) = declared else {
            refuse!("it ran no step, and its body does not declare its outputs' types")
        };
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let mut shape: Vec<_> = dims.iter().flatten().map(size).collect();
        shape.insert(axis_position(axis, shape.len() + 1)?, 0);
        return Ok(Datum::Tensor(Item::owning(
            stacking::zeros(element.carrier(), &shape)?,
            *element,
        )));
    };
    let arrays = rows.iter().map(|row| Ok(row.tensor()?.array.clone()));
    let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
    if backwards {
        arrays.reverse();
    }
    Ok(Datum::Tensor(Item::owning(stacking::joined(&arrays, axis, true)?, first.tensor()?.element)))
}
