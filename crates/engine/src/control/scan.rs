//! Runs a Scan node: its body once for each slice of some tensors.

use tunesmith_compile::Result;
use tunesmith_ir::Data;
use tunesmith_onnx::{
    self as onnx, Array, BodyNode, LiveTensor, Scan, ScanAxis, axis_position, refuse, require,
};

use super::datum::Datum;
use super::stacking::{FIRST_AXIS, concat, stack, zeros};
use super::{BodyWalker, LiveValues};

/// The axis of the steps in a batched Scan.
const SECOND_AXIS: ScanAxis = ScanAxis { axis: 1, backwards: false };

impl BodyWalker<'_> {
    /// Returns the final carried values, and then the stacked outputs.
    pub(super) fn run_scan<'a>(
        &mut self,
        scan: &Scan,
        node: &BodyNode,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let inputs = scan.inputs.iter().map(|symbol| live[symbol].unfixed()).collect();
        match scan.is_batched {
            true => self.scan_batch(scan, node, inputs, live),
            false => self.scan_sequence(scan, node, inputs, live),
        }
    }

    /// Scans each sample of a batch alone, and stacks the results.
    fn scan_batch<'a>(
        &mut self,
        scan: &Scan,
        node: &BodyNode,
        inputs: Vec<Datum<'a>>,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let here = |error| node.locate(error);
        let carried = inputs.len() - scan.scanned.len();
        let batch = common_length(&inputs, &vec![FIRST_AXIS; inputs.len()]).map_err(here)?;
        let step_axes = vec![SECOND_AXIS; scan.scanned.len()];
        let max_length = common_length(&inputs[carried..], &step_axes).map_err(here)?;
        let lengths = scan.lengths.map(|symbol| sample_lengths(&live[&symbol], batch, max_length));
        let lengths = lengths.transpose().map_err(here)?;
        let outputs = &self.bodies.list[scan.body].outputs;
        let mut samples = vec![Vec::new(); outputs.len()];
        for sample in 0..batch {
            let length = lengths.as_ref().map_or(max_length, |lengths| lengths[sample as usize]);
            let sample_inputs = inputs.iter().enumerate().map(|(at, input)| {
                let mut tensor = slice_at(input.tensor()?, FIRST_AXIS, sample)?;
                if at >= carried {
                    tensor =
                        LiveTensor::owning(tensor.array.slice(0, 0..length, true), tensor.element);
                }
                Ok(Datum::Tensor(tensor))
            });
            let sample_inputs = sample_inputs.collect::<onnx::Result<_>>().map_err(here)?;
            let results = self.scan_sequence(scan, node, sample_inputs, live)?;
            for (at, mut result) in results.into_iter().enumerate() {
                if at >= carried {
                    result = padded(&result, max_length).map_err(here)?;
                }
                samples[at].push(result);
            }
        }
        let stacks = (samples.iter().zip(outputs))
            .map(|(samples, (_, declared))| stack(samples, FIRST_AXIS, declared.as_ref()));
        Ok(stacks.collect::<onnx::Result<_>>().map_err(here)?)
    }

    /// Scans one sequence. `inputs` holds the carried values, and then the scanned ones.
    fn scan_sequence<'a>(
        &mut self,
        scan: &Scan,
        node: &BodyNode,
        mut inputs: Vec<Datum<'a>>,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let here = |error| node.locate(error);
        let carried = inputs.len() - scan.scanned.len();
        let scanned = inputs.split_off(carried);
        let (mut state, mut slices) = (inputs, vec![Vec::new(); scan.stacked.len()]);
        for step in 0..common_length(&scanned, &scan.scanned).map_err(here)? {
            for (input, &axis) in scanned.iter().zip(&scan.scanned) {
                let slice = input.tensor().and_then(|tensor| slice_at(tensor, axis, step));
                state.push(Datum::Tensor(slice.map_err(here)?));
            }
            let results = self.run_body(scan.body, state.clone(), live)?;
            state =
                results.iter().zip(&state[..carried]).map(|(new, old)| new.carried(old)).collect();
            let new_slices = results.into_iter().skip(carried);
            slices.iter_mut().zip(new_slices).for_each(|(slices, slice)| slices.push(slice));
        }
        let outputs = &self.bodies.list[scan.body].outputs[carried..];
        for ((slices, &axis), (_, declared)) in slices.iter().zip(&scan.stacked).zip(outputs) {
            state.push(stack(slices, axis, declared.as_ref()).map_err(here)?);
        }
        Ok(state)
    }
}

/// The size that all the inputs must have, each along its axis.
fn common_length(inputs: &[Datum], axes: &[ScanAxis]) -> onnx::Result<i64> {
    let lengths = inputs.iter().zip(axes).map(|(input, ScanAxis { axis, .. })| {
        let shape = input.tensor()?.array.shape();
        Ok(shape[axis_position(*axis, shape.len())?])
    });
    let lengths = lengths.collect::<onnx::Result<Vec<_>>>()?;
    let agree = lengths.iter().all(|&length| length == lengths[0]);
    require!(agree, "its inputs have lengths {lengths:?}");
    Ok(lengths[0])
}

/// Reads and checks the `sequence_lens` input of a batched Scan.
fn sample_lengths(given: &Datum, batch: i64, max_length: i64) -> onnx::Result<Vec<i64>> {
    let fits = |length| (0..=max_length).contains(&length);
    match given.tensor()?.array.to_shared().data() {
        Data::I64(lengths)
            if lengths.len() as i64 == batch && lengths.iter().copied().all(fits) =>
        {
            Ok(lengths.clone())
        }
        _ => refuse!("its sequence_lens must be {batch} numbers from 0 to {max_length}"),
    }
}

/// The slice of a tensor for one step, without the axis of the steps.
fn slice_at<'a>(
    tensor: &LiveTensor,
    ScanAxis { axis, backwards }: ScanAxis,
    step: i64,
) -> onnx::Result<LiveTensor<'a>> {
    let shape = tensor.array.shape();
    let axis = axis_position(axis, shape.len())?;
    let at = if backwards { shape[axis] - 1 - step } else { step };
    let slice = LiveTensor::owning(tensor.array.slice(axis, at..at + 1, false), tensor.element);
    Ok(LiveTensor { openness: tensor.openness.without_axis(axis), ..slice })
}

/// Appends zeros to a tensor's first axis, up to `length`.
fn padded<'a>(stacked: &Datum<'a>, length: i64) -> onnx::Result<Datum<'a>> {
    let LiveTensor { array, element, .. } = stacked.tensor()?;
    let padding_shape = [&[length - array.shape()[0]], &array.shape()[1..]].concat();
    let padding = Array::Shared(zeros(array.dtype(), &padding_shape)?.into());
    Ok(Datum::Tensor(LiveTensor::owning(concat(&[array.clone(), padding], 0, false)?, *element)))
}
