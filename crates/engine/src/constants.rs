//! Computes and packs the weights that a plan reads, unless an earlier plan has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tunesmith_compile::placement::ConstantPlaces;
use tunesmith_compile::{
    ALIGN, Compiled, Error, Identity, Result, allocate, derived_identity, runs_at_load,
};
use tunesmith_ir::loops::{Buffer, BufferKind, Phase};
use tunesmith_ir::{Data, Graph, Node, Tensor};
use tunesmith_runtime::{Memory, Place, Pool};

use crate::weight_cache::WeightCache;

/// A value that is known at load.
enum Constant {
    Weight(Arc<Tensor>),
    Computed(Memory),
}

impl Constant {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Weight(tensor) => tensor.bytes(),
            Self::Computed(memory) => memory.as_slice(),
        }
    }
}

/// Where each constant that a plan reads will lie. Those that the weight cache lacks go in one new
/// block of memory.
#[derive(Default)]
struct ConstantLayout {
    /// The buffers that have a place already: cached ones, and lookup tables.
    places: ConstantPlaces,
    /// The buffers that will lie in the new block, as `((node, buffer), offset)`.
    pending: Vec<((usize, usize), usize)>,
    /// Each new constant's offset. The block holds them end to end in the order of their use, so
    /// that even small ones get huge pages.
    offsets: HashMap<Identity, usize>,
    /// The size of the new block.
    bytes: usize,
    /// For each node, the packed buffers that it is the first to need, as `(buffer, offset)`.
    packings: HashMap<usize, Vec<(usize, usize)>>,
    /// The offset of each value that kernels read as it is, without packing.
    values: HashMap<usize, usize>,
}

/// Computes and packs the constants that are not cached, and returns the places of all of them.
///
/// `graph` is the graph of `compiled`. Its weights are taken out of it, and each is freed as soon
/// as the last node that reads it has been packed or computed.
pub fn place(
    graph: &mut Graph,
    compiled: &Compiled,
    pool: &Pool,
    weight_cache: &WeightCache,
) -> Result<ConstantPlaces> {
    let ConstantLayout { mut places, pending, offsets, bytes, packings, values } =
        lay_out(graph, compiled, weight_cache);
    // Walk backwards to find the nodes that must run now, and the last of them that reads each
    // value.
    let (mut last_reads, mut must_run) = (HashMap::new(), vec![false; graph.nodes.len()]);
    for (step, node) in graph.nodes.iter().enumerate().rev() {
        let is_wanted =
            |value: usize| values.contains_key(&value) || last_reads.contains_key(&value);
        if packings.contains_key(&step) || node.outputs.iter().any(|output| is_wanted(output.0)) {
            let known = node.inputs.iter().filter(|input| compiled.constant[input.0]);
            known.for_each(|input| _ = last_reads.entry(input.0).or_insert(step));
            must_run[step] = true;
        }
    }

    let (mut block, mut constants, mut to_copy) =
        (allocate(bytes)?, HashMap::new(), HashMap::new());
    let copy_into = |block: &mut Memory, offset: usize, bytes: &[u8]| {
        block.as_mut_slice()[offset..][..bytes.len()].copy_from_slice(bytes);
    };
    for (id, value) in graph.values.iter_mut().enumerate() {
        let Some(weight) = value.data.take() else { continue };
        if let Some(&offset) = values.get(&id) {
            to_copy.insert(id, (offset, Arc::clone(&weight)));
        }
        if last_reads.contains_key(&id) {
            constants.insert(id, Constant::Weight(weight));
        }
    }
    // The block fills from its start, so it takes its pages only as the raw weights give theirs up.
    for (step, node) in graph.nodes.iter().enumerate() {
        for (offset, weight) in node.inputs.iter().filter_map(|input| to_copy.remove(&input.0)) {
            copy_into(&mut block, offset, weight.bytes());
        }
        if !must_run[step] {
            continue;
        }
        let program = &compiled.layers[compiled.layer_of[step]].program;
        let in_node = |error: Error| error.within(&node.name);
        let arguments = node
            .inputs
            .iter()
            .map(|input| constants.get(&input.0).map_or(&[][..], Constant::bytes));
        let arguments: Vec<_> = arguments.collect();
        if let Some(wanted) = packings.get(&step) {
            let destinations = carve(&mut block, wanted, &program.interface.buffers);
            program.pack_into(pool, &arguments, destinations).map_err(in_node)?;
        } else if let [output] = node.outputs[..]
            && !last_reads.contains_key(&output.0)
        {
            // No later node here reads the result, so it is computed straight into the block.
            let destination = &mut block.as_mut_slice()[values[&output.0]..];
            program.run_into(pool, &arguments, destination).map_err(in_node)?;
        } else {
            let results = program.run_once(pool, &arguments, allocate).map_err(in_node)?;
            for (output, memory) in node.outputs.iter().zip(results) {
                if let Some(&offset) = values.get(&output.0) {
                    copy_into(&mut block, offset, memory.as_slice());
                }
                constants.insert(output.0, Constant::Computed(memory));
            }
        }
        for value in node.inputs.iter().chain(&node.outputs) {
            if last_reads.get(&value.0).is_none_or(|&last| last <= step) {
                constants.remove(&value.0);
            }
        }
    }

    let block = Arc::new(block);
    weight_cache.put(&block, offsets);
    places.extend(
        pending.into_iter().map(|(at, offset)| (at, Place::Constant(Arc::clone(&block), offset))),
    );
    Ok(places)
}

/// The parts of `block` for the `wanted` buffers, which are `(buffer, offset)` in rising order.
fn carve<'a>(
    block: &'a mut Memory,
    wanted: &[(usize, usize)],
    buffers: &[Buffer],
) -> BTreeMap<usize, &'a mut [u8]> {
    let (mut rest, mut parts) = (block.as_mut_slice(), BTreeMap::new());
    for &(buffer, offset) in wanted.iter().rev() {
        let part;
        (rest, part) = rest.split_at_mut(offset);
        parts.insert(buffer, &mut part[..buffers[buffer].bytes()]);
    }
    parts
}

/// Whether a weight was read into a block with others, all of which it would keep in memory.
fn shares_its_block(weight: &Tensor) -> bool {
    let is_in_block = match weight.data() {
        Data::F32(floats) => floats.is_shared(),
        other => matches!(other, Data::Narrow(_)),
    };
    is_in_block && weight.bytes().len() < tunesmith_onnx::BLOCK_BYTES
}

/// Finds each constant that the plan reads in the cache, or else gives it an offset in a new block.
fn lay_out(graph: &Graph, compiled: &Compiled, weight_cache: &WeightCache) -> ConstantLayout {
    let weights = graph
        .values
        .iter()
        .map(|value| value.data.as_ref().map(|data| weight_cache.identify(data)));
    let (mut identities, mut layout) = (Vec::from_iter(weights), ConstantLayout::default());
    for (step, (node @ Node { inputs, outputs, .. }, &layer)) in
        graph.nodes.iter().zip(&compiled.layer_of).enumerate()
    {
        let (layer, program) = (&compiled.layers[layer], &compiled.layers[layer].program);
        if runs_at_load(node, &compiled.constant) {
            let node_identity = derived_identity(
                &layer.key.task,
                inputs.iter().filter_map(|input| identities[input.0]),
            );
            for (number, output) in (0..).zip(outputs) {
                identities[output.0] = Some(derived_identity("", [node_identity, number]));
            }
            continue;
        }
        for (position, buffer) in program.buffers(Phase::Run) {
            let (identity, value) = match buffer.kind {
                BufferKind::Argument(number) => {
                    match (&graph.value(inputs[number]).data, identities[inputs[number].0]) {
                        // A table is read a few rows at a time, so it gains nothing from a copy.
                        (Some(table), _) if node.func.has_lookup() && !shares_its_block(table) => {
                            layout.places.insert((step, position), Place::Table(Arc::clone(table)));
                            continue;
                        }
                        (_, Some(identity)) => (identity, Some(inputs[number].0)),
                        (_, None) => continue,
                    }
                }
                BufferKind::Packed => {
                    let sources =
                        program.buffers(Phase::Load).filter_map(|(_, source)| match source.kind {
                            BufferKind::Argument(number) => identities[inputs[number].0],
                            _ => None,
                        });
                    (derived_identity(&buffer.name, sources.chain([program.packing()])), None)
                }
                _ => continue,
            };
            if let Some(place) = weight_cache.find(identity) {
                layout.places.insert((step, position), place);
                continue;
            }
            let offset = *layout.offsets.entry(identity).or_insert(layout.bytes);
            layout.pending.push(((step, position), offset));
            if offset == layout.bytes {
                layout.bytes += buffer.bytes().next_multiple_of(ALIGN);
                match value {
                    Some(value) => _ = layout.values.insert(value, offset),
                    None => layout.packings.entry(step).or_default().push((position, offset)),
                }
            }
        }
    }
    layout
}
