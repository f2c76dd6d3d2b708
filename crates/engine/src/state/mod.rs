//! Appends in place to a *state*: an output that is an input, its *past*, with more rows.
//!
//! The plan computes only the [new rows](tunesmith_graph::append_in_place). What precedes them
//! depends on the past that is fed:
//!
//! | the past is | its rows are | the output has |
//! | --- | --- | --- |
//! | an ordinary array | copied | no slack, since it may never be fed back |
//! | the newest state of a buffer with room | there already | the rest of that room |
//! | any other state | copied | slack in proportion to its rows |

mod buffer;
mod value;

use std::sync::{Arc, RwLockWriteGuard};

use tunesmith_compile::Result;
use tunesmith_graph::Append;
use tunesmith_ir as ir;
use tunesmith_onnx::Array;
use tunesmith_runtime::{Memory, Pool};

use self::buffer::{StateBuffer, block_bytes};
pub use self::value::ExposedState;
use self::value::State;
use crate::output_buffer::zeros;
use crate::runner::Runner;

/// A new buffer has room for half as many rows again, and for at least this many.
const MIN_SLACK: i64 = 64;
/// A copy of fewer bytes than this is not worth waking other threads for.
const PARALLEL_BYTES: usize = 1 << 17;

/// A call's symbols, followed by a slack of 0 for each append.
pub fn without_slack(appends: &[Append], symbols: &[i64]) -> Vec<i64> {
    let count = appends.iter().map(|append| append.slack.number + 1).max();
    let mut symbols = symbols.to_vec();
    symbols.resize(count.unwrap_or(symbols.len()), 0);
    symbols
}

/// A call's symbols, followed by the slacks that suit its inputs. `None` if no past is a state.
pub fn with_slack<'t, 'a: 't>(
    appends: &[Append],
    symbols: &[i64],
    input: impl Fn(usize) -> &'t Array<'a>,
) -> Option<Vec<i64>> {
    let (mut all, mut remaining) = (None, Vec::new());
    for append in appends {
        let Some(past) = State::of(input(append.input)) else { continue };
        let (rows, number) = (append.rows.eval(symbols)?, append.slack.number);
        let all = all.get_or_insert_with(|| without_slack(appends, symbols));
        all[number] = MIN_SLACK.max(rows / 2);
        let buffer = past.buffer.as_ref().filter(|buffer| {
            buffer.axis == append.axis
                && buffer.capacity() >= rows
                && buffer.ends_at(past.shape[append.axis])
        });
        remaining.extend(buffer.map(|buffer| (number, buffer.capacity() - rows)));
    }
    // Of the states that share a slack, one that can stay in its buffer decides for the others.
    let mut all = all?;
    remaining.into_iter().for_each(|(number, slack)| all[number] = slack);
    Some(all)
}

/// The bytes of each input as the plan takes them, and the past of each append.
pub fn split_inputs<'t, 'a>(
    appends: &[BoundAppend],
    arrays: &[&'t Array<'a>],
) -> (Vec<&'t [u8]>, Vec<&'t Array<'a>>) {
    let bytes = |(at, array): (usize, &&'t Array<'a>)| {
        let is_past = appends.iter().any(|append| append.input == at);
        if is_past { bytemuck::cast_slice::<f32, u8>(&[]) } else { array.bytes() }
    };
    let pasts = appends.iter().map(|append| arrays[append.input]);
    (arrays.iter().enumerate().map(bytes).collect(), pasts.collect())
}

/// An [`Append`] in one call.
pub struct BoundAppend {
    pub input: usize,
    pub output: usize,
    axis: usize,
    /// The rows of the output's buffer.
    capacity: i64,
}

impl BoundAppend {
    pub fn new(&Append { input, output, axis, rows, slack }: &Append, symbols: &[i64]) -> Self {
        let rows = rows.eval(symbols).expect("the plan is bound to these symbols");
        Self { input, output, axis, capacity: rows + symbols[slack.number] }
    }

    /// The shape of the output's buffer, given that of the past or the output.
    fn stored_shape(&self, shape: &[i64]) -> Vec<i64> {
        let mut stored = shape.to_vec();
        stored[self.axis] = self.capacity;
        stored
    }

    /// Copies a row-major past of this shape to the first rows of the output's buffer.
    pub fn copy_past(&self, shape: &[i64], past: &[u8], output: &mut [u8], pool: &Pool) {
        self.copy_rows(shape, past.chunks(block_bytes(shape, self.axis).max(1)), output, pool);
    }

    /// Like [`Self::copy_past`], from blocks that each begin with their part of the past.
    fn copy_rows<'a>(
        &self,
        shape: &[i64],
        blocks: impl Iterator<Item = &'a [u8]>,
        output: &mut [u8],
        pool: &Pool,
    ) {
        let (used, total) = (block_bytes(shape, self.axis), block_bytes(shape, 0));
        let targets = output.chunks_mut(block_bytes(&self.stored_shape(shape), self.axis));
        let pairs = blocks.zip(targets).map(|(from, to)| (&from[..used], &mut to[..used]));
        let copy = |(from, to): (&[u8], &mut [u8])| to.copy_from_slice(from);
        // Short blocks would cost more to hand out than to copy.
        if total < PARALLEL_BYTES || used < PARALLEL_BYTES / 32 {
            return pairs.for_each(copy);
        }
        let pieces = pairs
            .flat_map(|(from, to)| from.chunks(PARALLEL_BYTES).zip(to.chunks_mut(PARALLEL_BYTES)));
        pool.for_each(pieces, copy);
    }
}

/// A state that has its past's rows, and whose new rows a call is about to write.
pub struct PendingState {
    shape: Vec<i64>,
    storage: Storage,
}

enum Storage {
    Dense(Vec<f32>),
    Buffer(Arc<StateBuffer>),
}

/// An output's bytes, which only one call can reach for now.
pub enum WritableBytes<'a> {
    Exclusive(&'a mut [u8]),
    Locked(RwLockWriteGuard<'a, Memory>),
}

impl WritableBytes<'_> {
    pub fn get(&mut self) -> &mut [u8] {
        match self {
            Self::Exclusive(bytes) => bytes,
            Self::Locked(memory) => memory.as_mut_slice(),
        }
    }
}

impl PendingState {
    /// Claims the rows after the past in its buffer, or else copies it. `shape` is the output's.
    pub fn new(append: &BoundAppend, past: &Array, shape: &[i64], runner: &Runner) -> Result<Self> {
        let (axis, stored) = (append.axis, append.stored_shape(shape));
        let source = State::of(past).and_then(|state| state.buffer.as_ref());
        let source = source.filter(|buffer| buffer.axis == axis);
        if let Some(buffer) = source
            && buffer.shape == stored
            && buffer.claim(past.shape()[axis], shape[axis])
        {
            return Ok(Self {
                shape: shape.to_vec(),
                storage: Storage::Buffer(Arc::clone(buffer)),
            });
        }

        let pool = runner.pool()?;
        let fill = |output: &mut [u8]| match source {
            Some(buffer) => {
                let memory = buffer.read();
                let blocks = memory.as_slice().chunks(block_bytes(&buffer.shape, axis));
                append.copy_rows(past.shape(), blocks, output, &pool);
            }
            None => append.copy_past(past.shape(), past.bytes(), output, &pool),
        };
        let storage = if stored == shape {
            let mut elements = zeros::<f32>(shape)?;
            fill(bytemuck::cast_slice_mut(&mut elements));
            Storage::Dense(elements)
        } else {
            let buffer = StateBuffer::new(stored, axis, shape[axis])?;
            fill(buffer.write().as_mut_slice());
            Storage::Buffer(buffer.into())
        };
        Ok(Self { shape: shape.to_vec(), storage })
    }

    /// The whole buffer, slack included.
    pub fn bytes_mut(&mut self) -> WritableBytes<'_> {
        match &mut self.storage {
            Storage::Dense(elements) => {
                WritableBytes::Exclusive(bytemuck::cast_slice_mut(elements))
            }
            Storage::Buffer(buffer) => WritableBytes::Locked(buffer.write()),
        }
    }

    pub fn finish(self) -> ir::Tensor {
        let state = match self.storage {
            Storage::Dense(elements) => State::dense(self.shape, elements),
            Storage::Buffer(buffer) => State::within(self.shape, buffer),
        };
        state.into_tensor()
    }
}
