//! One plan for the next calls of a model whose inputs grow by one each time, as a decoder's
//! cache of keys and values does. Arrays are padded to a bound, and the length is an argument.

use std::sync::Mutex;

use tunesmith_compile::{Result, allocate, lock};
use tunesmith_graph::{Bounded, Line, bound};
use tunesmith_ir::{self as ir, Graph, Numerics};
use tunesmith_onnx::{Imported, Segment, holds_between};
use tunesmith_runtime::Memory;

use crate::executable::Executable;
use crate::output_buffer::OutputBuffer;
use crate::runner::Runner;

/// The longest axis is padded to a multiple of this, or of an eighth of its size if that is more.
const MIN_GRANULE: i64 = 64;
/// Padding may cost this many times the work of the shortest length.
const MAX_WASTE: f64 = 1.2;

/// The shapes that a plan serves.
pub struct Range {
    /// For each of a request's items.
    items: Vec<Vec<Line>>,
    steps: i64,
}

impl Range {
    /// The range around `shapes`, if they are `previous` with some axes longer by one.
    pub fn around(shapes: &[Vec<i64>], previous: &[Vec<i64>]) -> Option<Self> {
        let lines = |(now, before): (&Vec<i64>, &Vec<i64>)| {
            let line = |(&now, before): (&i64, &i64)| Line { first: now, slope: now - before };
            (now.len() == before.len()).then(|| Vec::from_iter(now.iter().zip(before).map(line)))
        };
        let mut items: Vec<_> = shapes.iter().zip(previous).map(lines).collect::<Option<_>>()?;
        items.iter().flatten().all(|line| matches!(line.slope, 0 | 1)).then_some(())?;
        let growing =
            || items.iter().flatten().filter(|line| line.slope == 1).map(|line| line.first);
        let (shortest, longest) = (growing().min()?, growing().max()?);
        let granule = MIN_GRANULE.max((1 << longest.ilog2()) / 8);
        // An axis of one element broadcasts, so it is not like a longer one.
        let back = ((longest - 1) % granule).min(shortest - 2);
        items.iter_mut().flatten().for_each(|line| line.first -= line.slope * back);
        (back >= 0).then_some(Self { items, steps: back + granule - 1 - (longest - 1) % granule })
    }

    fn shapes_at(&self, step: i64) -> Vec<Vec<i64>> {
        self.items.iter().map(|lines| at(lines, step)).collect()
    }

    pub fn last(&self) -> Vec<Vec<i64>> {
        self.shapes_at(self.steps)
    }

    /// What the longest growing axis is padded to.
    pub fn bound(&self) -> i64 {
        let growing = self.items.iter().flatten().filter(|line| line.slope == 1);
        growing.map(|line| line.at(self.steps)).max().unwrap_or(0)
    }

    /// The step at which the range has these shapes.
    pub fn step_of(&self, shapes: &[Vec<i64>]) -> Option<i64> {
        self.steps_to(shapes).filter(|step| (0..=self.steps).contains(step))
    }

    /// The range around `shapes`, if they lie further along this one's line in either direction.
    pub fn continued(&self, shapes: &[Vec<i64>]) -> Option<Self> {
        Self::around(shapes, &self.shapes_at(self.steps_to(shapes)? - 1))
    }

    fn steps_to(&self, shapes: &[Vec<i64>]) -> Option<i64> {
        let mut sizes =
            self.items.iter().zip(shapes).flat_map(|(lines, shape)| lines.iter().zip(shape));
        let step = sizes.find(|own| own.0.slope == 1).map(|(line, size)| size - line.first)?;
        (self.shapes_at(step) == shapes).then_some(step)
    }
}

fn at(lines: &[Line], step: i64) -> Vec<i64> {
    lines.iter().map(|line| line.at(step)).collect()
}

pub struct Growing {
    pub range: Range,
    outputs: Vec<Vec<Line>>,
    /// Padded buffers that no call is using, for inputs and for outputs.
    spare: Mutex<Vec<[Vec<Option<Memory>>; 2]>>,
}

impl Growing {
    /// The graph for the whole range, if the model has one and padding costs it little.
    pub fn import(
        range: Range,
        import: impl Fn(&[Vec<i64>]) -> Option<Imported>,
    ) -> Option<(Graph, Segment, Self)> {
        let import = |step| import(&range.shapes_at(step));
        let work =
            |own: &Imported| own.graph.nodes.iter().map(|node| node.func.flops()).sum::<f64>();
        let (first, last) = (import(0).filter(|_| range.steps >= 2)?, import(range.steps)?);
        let next = (work(&last) <= MAX_WASTE * work(&first)).then(|| import(1))??;
        holds_between([&first, &next, &last], range.steps).then_some(())?;
        let Bounded { mut graph, outputs } =
            bound([&first.graph, &next.graph, &last.graph], range.steps)?;
        // A tile of Winograd's would mix the padding into real outputs.
        graph.nodes.iter_mut().for_each(|node| node.func.numerics = Numerics::Direct);
        Some((graph, last.segment, Self { range, outputs, spare: Mutex::default() }))
    }

    /// `inputs` are the graph's, less the step, each with its true shape.
    pub fn run(
        &self,
        executable: &Executable,
        runner: &Runner,
        step: i64,
        inputs: &[(&[i64], &[u8])],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<ir::Tensor>> {
        let [mut padded_inputs, mut padded_outputs] = lock(&self.spare).pop().unwrap_or_default();
        padded_inputs.resize_with(inputs.len(), || None);
        padded_outputs.resize_with(self.outputs.len(), || None);
        let (counter, mut sources, mut targets) = ([step as i32], Vec::new(), Vec::new());
        for ((&(shape, bytes), spec), padded) in
            inputs.iter().zip(&executable.inputs).zip(&mut padded_inputs)
        {
            if shape == spec.shape {
                sources.push(bytes);
                continue;
            }
            let padded = buffer(padded, spec.bytes())?;
            for_each_row(shape, &spec.shape, spec.dtype.bytes(), &mut |own, theirs, length| {
                padded[theirs..][..length].copy_from_slice(&bytes[own..][..length]);
            });
            sources.push(padded);
        }
        sources.push(bytemuck::cast_slice(&counter));

        let specs = executable.outputs.iter().zip(&self.outputs);
        let blanks = specs.map(|(spec, lines)| OutputBuffer::new(spec.dtype, at(lines, step)));
        let mut blanks = blanks.collect::<Result<Vec<_>>>()?;
        for ((blank, spec), padded) in
            blanks.iter_mut().zip(&executable.outputs).zip(&mut padded_outputs)
        {
            targets.push(if blank.shape == spec.shape {
                blank.bytes_mut()
            } else {
                buffer(padded, spec.bytes())?
            });
        }
        executable.run(runner, &sources, &mut targets, &mut |_| !interrupted())?;
        for ((blank, spec), padded) in
            blanks.iter_mut().zip(&executable.outputs).zip(&padded_outputs)
        {
            if let Some(padded) = padded.as_ref().filter(|_| blank.shape != spec.shape) {
                let (shape, bytes) = (blank.shape.clone(), blank.bytes_mut());
                for_each_row(
                    &shape,
                    &spec.shape,
                    spec.dtype.bytes(),
                    &mut |own, theirs, length| {
                        bytes[own..][..length]
                            .copy_from_slice(&padded.as_slice()[theirs..][..length]);
                    },
                );
            }
        }
        lock(&self.spare).push([padded_inputs, padded_outputs]);
        Ok(blanks.into_iter().map(OutputBuffer::finish).collect())
    }
}

fn buffer(memory: &mut Option<Memory>, bytes: usize) -> Result<&mut [u8]> {
    Ok(match memory {
        Some(memory) => memory,
        None => memory.insert(allocate(bytes)?),
    }
    .as_mut_slice())
}

/// Visits each stretch of bytes that an array shares with its padded form: where it starts in the
/// one and in the other, and its length.
fn for_each_row(
    shape: &[i64],
    padded: &[i64],
    element: usize,
    visit: &mut dyn FnMut(usize, usize, usize),
) {
    let axis = (0..shape.len()).rfind(|&axis| shape[axis] != padded[axis]).unwrap_or(0);
    let [length, stride] =
        [shape, padded].map(|own| own[axis..].iter().product::<i64>() as usize * element);
    for row in 0..shape[..axis].iter().product::<i64>() {
        let (mut rest, mut position, mut scale) = (row, 0, 1);
        for (size, room) in shape[..axis].iter().zip(padded).rev() {
            (position, rest, scale) = (position + rest % size * scale, rest / size, scale * room);
        }
        visit(row as usize * length, position as usize * stride, length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_end_at_round_lengths_and_never_reach_an_axis_of_one() {
        let shapes = |past: i64| vec![vec![1, 1], vec![1, past, 8], vec![past + 1]];
        let range = Range::around(&shapes(20), &shapes(19)).unwrap();
        let steps = [1, 2, 63, 64].map(|past| range.step_of(&shapes(past)));
        assert_eq!((steps, range.bound()), ([None, Some(0), Some(61), None], 64));
        assert_eq!(range.continued(&shapes(64)).unwrap().bound(), 128);
        assert_eq!(range.continued(&shapes(5000)).unwrap().bound(), 5120);
        assert!(range.continued(&shapes(1)).is_none());
        assert!(Range::around(&shapes(20), &shapes(18)).is_none());
    }
}
