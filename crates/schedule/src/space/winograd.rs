//! The knobs of a stage that Winograd's algorithm computes, a block of tiles at a time.
//!
//! ```text
//! for each block of tiles and of filters:
//!     transform the block's inputs           or all inputs once, if several blocks need them
//!     multiply by the weights
//!     transform the products, apply the epilogue, store
//! ```

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Isa, Layout, Piece, Shape, TensorId};

use super::copies::{self, CopyOrder};
use super::direct::add_shapes;
use super::knobs::{Knob, Knobs, block_counts, with_choice};
use super::shortlist::Shortlist;
use super::sketch::{Sketch, ceil_div};
use super::terms::TermSplit;
use super::tiling::{Dims, Tiling, WindowPosition};
use crate::Primitive;
use crate::primitives::winograd::{SlidingWindow, TAPS};
use crate::scheduled_func::ScheduledFunc;

/// Rows of channels are padded to an odd multiple of this, to spread them over the cache's sets.
const LINE_BYTES: i64 = 64;

pub struct WinogradKnobs {
    window: SlidingWindow,
    tile: Knob<[i64; 2]>,
    /// The register tile of the multiplication: vectors of filters by tiles.
    shape: Knob<(i64, i64)>,
    tile_blocks: Knob<i64>,
    filter_blocks: Knob<i64>,
    channel_blocks: Knob<i64>,
    /// Whether the inputs are transformed in a kernel of their own.
    shares_inputs: Knob<bool>,
    filters_outside: Knob<bool>,
    unrolled_terms: Knob<i64>,
    prefetch: Knob<bool>,
    /// Whether scratch memory is ordered by tile first, and not by position in the tile.
    tiles_first: Knob<bool>,
    input_transform: Knob<TransformSchedule>,
    output_transform: Knob<TransformSchedule>,
}

/// How the loops of an input or output transform are arranged.
#[derive(Clone, Copy)]
struct TransformSchedule {
    /// The vectors of channels done for one tile before the next.
    vectors: i64,
    /// Whether both dimensions of a tile are unrolled, and not one.
    is_unrolled: bool,
}

impl TransformSchedule {
    /// How many of `all` vectors are done together. The number divides them, since an overhang
    /// would make the stages before this one compute more than is needed.
    fn vectors_of(self, all: i64) -> i64 {
        (1..=self.vectors).rfind(|vectors| all % vectors == 0).unwrap_or(1)
    }
}

impl WinogradKnobs {
    pub fn new(
        scheduled: &ScheduledFunc,
        stage: TensorId,
        window: SlidingWindow,
        isa: Isa,
        knobs: &mut Knobs,
    ) -> Self {
        let shape = scheduled.func.tensor(stage).shape.typical();
        let (filters, outputs) = (shape[window.filter.0], shape.iter().product::<i64>());
        let tiles = window.tiles();
        let largest = tiles
            .iter()
            .copied()
            .max_by_key(|&[height, width]| (height.min(width), height * width));
        let transforms = [false, true].map(|is_unrolled| {
            [1, 2, 4, 8, 64].map(|vectors| TransformSchedule { vectors, is_unrolled })
        });
        let is_initial = |transform: &TransformSchedule| transform.vectors == 4;
        Self {
            tile: knobs.add_starting_at(tiles, |&tile| Some(tile) == largest),
            shape: add_shapes(knobs, isa, 1),
            tile_blocks: knobs.add(block_counts(ceil_div(outputs / filters, 16))),
            filter_blocks: knobs.add(block_counts(ceil_div(filters, isa.lanes()))),
            channel_blocks: knobs.add([1, 2, 4]),
            shares_inputs: knobs.add([false, true]),
            filters_outside: knobs.add([true, false]),
            unrolled_terms: knobs.add_starting_at([1, 2, 4, 8], |&terms| terms == 4),
            prefetch: knobs.add([true, false]),
            tiles_first: knobs.add([false, true]),
            input_transform: knobs.add_starting_at(transforms.concat(), is_initial),
            output_transform: knobs.add_starting_at(transforms.concat(), is_initial),
            window,
        }
    }

    pub fn rewrite(&self, config: &[u16]) -> Primitive {
        self.window.primitive(self.tile.get(config))
    }

    /// Schedules the stages that the rewrite made.
    pub fn apply(&self, sketch: &mut Sketch, output: TensorId, config: &[u16]) -> Option<()> {
        let [weights, rows, inputs, products, columns] = new_stages(&sketch.scheduled, output);
        let (lanes, (vectors, _)) = (sketch.target.isa.lanes(), self.shape.get(config));
        let shares_inputs = self.shares_inputs.get(config);

        let loops = sketch.loops(output).to_vec();
        let mut tile_digits: Vec<Loop> =
            self.window.batch.iter().map(|axis| loops[axis.0]).collect();
        let mut in_tile = Vec::new();
        for (axis, size) in self.window.slides.into_iter().zip(self.tile.get(config)) {
            let parts = sketch.split_exactly(output, loops[axis.0], &[size])?;
            tile_digits.push(parts[0]);
            in_tile.push(parts[1]);
        }
        let tiles = sketch.fuse(output, &tile_digits)?;
        let per_block = ceil_div(tiles.extent, self.tile_blocks.get(config));
        let tiles = sketch.split_exactly(output, tiles, &[per_block])?.to_vec();
        let (filters, panel) = (loops[self.window.filter.0], vectors * lanes);
        let per_block =
            panel * ceil_div(ceil_div(filters.extent, panel), self.filter_blocks.get(config));
        let filters = sketch.split(output, filters, &[per_block])?;
        let blocks = if shares_inputs { [filters[0], tiles[0]] } else { [tiles[0], filters[0]] };

        let transform = self.output_transform.get(config);
        let last = TransformLoops {
            tiles: tiles[1],
            channels: filters[1],
            across: in_tile[0],
            unrolled: [in_tile[1], *loops.last()?],
        };
        let around = last.arrange(sketch, output, &blocks, transform)?;
        sketch.compute_at(columns, output, &around)?;
        arrange_first_half(sketch, columns, transform)?;

        sketch.compute_at(products, output, &blocks)?;
        if let Some(split) = TermSplit::of(sketch, products) {
            split.apply(sketch, products)?;
        }
        let mut dims = sketch.loops(products).to_vec();
        dims.retain(|each| each.kind != LoopKind::Dot);
        let tiled = self.multiplication(config).apply(sketch, products, &dims)?;
        self.set_layout(sketch, products, config)?;
        copies::follow_reader(sketch, weights, products, copies::Streams::One)?;
        copies::arrange(sketch, weights, CopyOrder::Writes)?;
        tiled.prefetch(sketch, weights, products, self.prefetch.get(config).into())?;

        if !shares_inputs {
            sketch.compute_at(inputs, output, &blocks)?;
        }
        self.set_layout(sketch, inputs, config)?;
        let &[tiles, across, along, channels, terms] = sketch.loops(inputs) else { return None };
        let transform = self.input_transform.get(config);
        let around = TransformLoops { tiles, channels, across, unrolled: [along, terms] }.arrange(
            sketch,
            inputs,
            &[],
            transform,
        )?;
        sketch.compute_at(rows, inputs, &around)?;
        arrange_first_half(sketch, rows, transform)
    }

    /// Narrows down the choices of one of these knobs. `sketch` is that of `config`.
    pub fn narrow(
        &self,
        mut list: Shortlist,
        knob: usize,
        config: &[u16],
        (sketch, output): (&Sketch, TensorId),
    ) -> Shortlist {
        list.is_scale = [self.tile_blocks.position, self.filter_blocks.position].contains(&knob);
        let (scheduled, isa) = (&sketch.scheduled, sketch.target.isa);
        let [_, _, inputs, products, _] = new_stages(scheduled, output);
        let (channels, filters) = (
            scheduled.stored_shape(inputs)[3].typical(),
            scheduled.func.tensor(products).shape[3].typical(),
        );
        let is_input = knob == self.input_transform.position;
        if knob == self.shape.position {
            let mut extents = [scheduled.stored_shape(products).typical(), vec![channels]].concat();
            extents[3] = ceil_div(filters, self.filter_blocks.get(config));
            let tiling = |choice| self.multiplication(&with_choice(config, knob, choice));
            let dims = Dims { extents, isa };
            list = list.distinct(config[knob], tiling, &dims).fastest_tiles(tiling, &dims);
        } else if is_input || knob == self.output_transform.position {
            let (transform, channels) = match is_input {
                true => (&self.input_transform, channels),
                false => (&self.output_transform, scheduled.stored_shape(products)[3].typical()),
            };
            list = list.distinct_by(config[knob], |choice| {
                let transform = transform.get(&with_choice(config, knob, choice));
                (transform.vectors_of(ceil_div(channels, isa.lanes())), transform.is_unrolled)
            });
        }
        list
    }

    /// The tiling of the products. Its dimensions are the tiles, the row and the column within a
    /// tile, the filters and the channels.
    fn multiplication(&self, config: &[u16]) -> Tiling {
        let (vectors, rows) = self.shape.get(config);
        let [down, across] = self.tile.get(config).map(|outputs| outputs + TAPS - 1);
        Tiling {
            vector: Some(3),
            matrix_rows: None,
            copies: vec![rows, 1, 1, vectors, 1],
            blocks: vec![1, down, across, 1, self.channel_blocks.get(config)],
            block_order: vec![1, 2],
            tile_order: if self.filters_outside.get(config) { vec![3, 0] } else { vec![0, 3] },
            main_reduction: Some(4),
            unrolled_terms: self.unrolled_terms.get(config),
            is_staggered: false,
            window: WindowPosition::Inside,
        }
    }

    /// Lays out a transformed tensor with padded rows of channels.
    fn set_layout(&self, sketch: &mut Sketch, tensor: TensorId, config: &[u16]) -> Option<()> {
        let channels = sketch.scheduled.stored_shape(tensor)[3].typical();
        let line = LINE_BYTES / sketch.scheduled.func.tensor(tensor).dtype.bytes() as i64;
        let row = Piece { axis: 3, step: (ceil_div(channels, line) | 1) * line };
        let order = if self.tiles_first.get(config) { [0, 1, 2, 3] } else { [1, 2, 0, 3] };
        let pieces = [row].into_iter().chain(order.map(|axis| Piece { axis, step: 1 }));
        sketch.apply(tensor, Primitive::Layout(Layout(pieces.collect())))
    }
}

/// The stages that the rewrite of `output` made, in order.
fn new_stages(scheduled: &ScheduledFunc, output: TensorId) -> [TensorId; 5] {
    let position = scheduled.func.stage_of(output).expect("the tensor is computed");
    [5, 4, 3, 2, 1].map(|back| scheduled.func.stages[position - back].output)
}

/// The loops of the second half of a transform, which combines the elements along a tile's rows.
struct TransformLoops {
    tiles: Loop,
    channels: Loop,
    across: Loop,
    unrolled: [Loop; 2],
}

impl TransformLoops {
    /// Arranges the loops, and returns those inside which the first half is to be computed.
    fn arrange(
        &self,
        sketch: &mut Sketch,
        stage: TensorId,
        blocks: &[Loop],
        transform: TransformSchedule,
    ) -> Option<Vec<Loop>> {
        let lanes = sketch.target.isa.lanes().min(self.channels.extent);
        let vectors = transform.vectors_of(ceil_div(self.channels.extent, lanes));
        let parts = sketch.split(stage, self.channels, &[vectors, lanes])?;
        let mut around = [blocks, &[parts[0], self.tiles]].concat();
        let shared = if blocks.is_empty() { around.len() } else { blocks.len() };
        let (mut inner, mut unrolled) = (vec![self.across, parts[1]], self.unrolled.to_vec());
        if transform.is_unrolled {
            around.extend(inner.pop());
            unrolled.splice(..0, inner.pop());
        }
        sketch.arrange(
            stage,
            &[
                (sketch.outermost_kind(stage), &around[..shared]),
                (LoopKind::Serial, &[&around[shared..], &inner].concat()),
                (LoopKind::Unrolled, &unrolled),
                (LoopKind::Vector, &parts[2..]),
            ],
        )?;
        Some(around)
    }
}

/// Arranges the half of a transform that combines the elements down each column of one tile.
fn arrange_first_half(
    sketch: &mut Sketch,
    stage: TensorId,
    transform: TransformSchedule,
) -> Option<()> {
    let &[tiles, down, across, channels, terms] = sketch.loops(stage) else { return None };
    let parts = sketch.split(stage, channels, &[sketch.target.isa.lanes().min(channels.extent)])?;
    let (rolled, unrolled) = match transform.is_unrolled {
        true => (vec![tiles, parts[0]], vec![across, down, terms]),
        false => (vec![tiles, across, parts[0]], vec![down, terms]),
    };
    let groups = [
        (LoopKind::Serial, &rolled[..]),
        (LoopKind::Unrolled, &unrolled),
        (LoopKind::Vector, &parts[1..]),
    ];
    sketch.arrange(stage, &groups)
}
