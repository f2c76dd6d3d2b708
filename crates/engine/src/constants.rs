//! Computes and packs the weights that a plan reads, unless an earlier plan has.

use std::collections::HashMap;
use std::sync::Arc;

use tunesmith_compile::placement::ConstantPlaces;
use tunesmith_compile::{
    ALIGN, Compiled, Error, Identity, Result, allocate, derived, runs_at_load,
};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Node, Tensor};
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

/// What a plan's kernels read, and which of that is not in the weight cache.
#[derive(Default)]
struct Wants {
    places: ConstantPlaces,
    /// The buffers that will lie in the new block, each with its offset.
    pending: Vec<((usize, usize), usize)>,
    /// The new block holds these end to end in the order of their use, so that even small ones get
    /// huge pages.
    offsets: HashMap<Identity, usize>,
    bytes: usize,
    /// For each node, the packed buffers that it is the first to want, with their offsets.
    packings: HashMap<usize, Vec<(usize, usize)>>,
    /// The offset of each value that is wanted as it is.
    values: HashMap<usize, usize>,
}

/// Takes the weights out of `graph`, which is that of `compiled`. Each is let go as soon as the last
/// node that reads it has what it needs.
pub fn place(
    graph: &mut Graph,
    compiled: &Compiled,
    pool: &Pool,
    weight_cache: &WeightCache,
) -> Result<ConstantPlaces> {
    let Wants { mut places, pending, offsets, bytes, packings, values } =
        survey(graph, compiled, weight_cache);
    let program_of = |step: usize| &compiled.layers[compiled.layer_of[step]].program;
    // Backwards, to find the nodes that must run and the last of them that reads each value.
    let (mut last_reads, mut steps) = (HashMap::new(), Vec::new());
    for (step, node) in graph.nodes.iter().enumerate().rev() {
        let is_wanted =
            |value: usize| values.contains_key(&value) || last_reads.contains_key(&value);
        if packings.contains_key(&step) || node.outputs.iter().any(|output| is_wanted(output.0)) {
            let known = node.inputs.iter().filter(|input| compiled.constant[input.0]);
            known.for_each(|input| _ = last_reads.entry(input.0).or_insert(step));
            steps.push(step);
        }
    }

    let (mut block, mut constants) = (allocate(bytes)?, HashMap::new());
    let keep = |block: &mut Memory, offset: usize, bytes: &[u8]| {
        block.as_mut_slice()[offset..][..bytes.len()].copy_from_slice(bytes);
    };
    for (id, value) in graph.values.iter_mut().enumerate() {
        let Some(weight) = value.data.take() else { continue };
        values.get(&id).inspect(|&&offset| keep(&mut block, offset, weight.bytes()));
        constants.extend(last_reads.contains_key(&id).then_some((id, Constant::Weight(weight))));
    }
    for step in steps.into_iter().rev() {
        let (node, program) = (&graph.nodes[step], program_of(step));
        let here = |error: Error| error.within(&node.name);
        let arguments = node
            .inputs
            .iter()
            .map(|input| constants.get(&input.0).map_or(&[][..], Constant::bytes));
        let arguments: Vec<_> = arguments.collect();
        if let Some(wanted) = packings.get(&step) {
            let packed = program.pack(pool, &arguments).map_err(here)?;
            wanted
                .iter()
                .for_each(|&(buffer, offset)| keep(&mut block, offset, packed[&buffer].as_slice()));
        } else if let [output] = node.outputs[..]
            && !last_reads.contains_key(&output.0)
        {
            let destination = &mut block.as_mut_slice()[values[&output.0]..];
            program.run_into(pool, &arguments, destination).map_err(here)?;
        } else {
            for (output, memory) in
                node.outputs.iter().zip(program.run_once(pool, &arguments, allocate).map_err(here)?)
            {
                values
                    .get(&output.0)
                    .inspect(|&&offset| keep(&mut block, offset, memory.as_slice()));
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

fn survey(graph: &Graph, compiled: &Compiled, weight_cache: &WeightCache) -> Wants {
    let weights =
        graph.values.iter().map(|value| value.data.as_ref().map(|own| weight_cache.identify(own)));
    let (mut identities, mut wants) = (Vec::from_iter(weights), Wants::default());
    for (step, (node @ Node { inputs, outputs, .. }, &layer)) in
        graph.nodes.iter().zip(&compiled.layer_of).enumerate()
    {
        let (layer, program) = (&compiled.layers[layer], &compiled.layers[layer].program);
        if runs_at_load(node, &compiled.constant) {
            let all =
                derived(&layer.key.task, inputs.iter().filter_map(|input| identities[input.0]));
            (0..)
                .zip(outputs)
                .for_each(|(number, own)| identities[own.0] = Some(derived("", [all, number])));
            continue;
        }
        for (position, buffer) in program.buffers(Phase::Run) {
            let (identity, value) = match buffer.kind {
                BufferKind::Argument(number) => {
                    match (&graph.value(inputs[number]).data, identities[inputs[number].0]) {
                        // A table is read a few rows at a time, so it gains nothing from a copy.
                        (Some(table), _) if node.func.looks_up() => {
                            wants.places.insert((step, position), Place::Table(Arc::clone(table)));
                            continue;
                        }
                        (_, Some(identity)) => (identity, Some(inputs[number].0)),
                        (_, None) => continue,
                    }
                }
                BufferKind::Packed => {
                    let sources =
                        program.buffers(Phase::Load).filter_map(|(_, own)| match own.kind {
                            BufferKind::Argument(number) => identities[inputs[number].0],
                            _ => None,
                        });
                    (derived(&buffer.name, sources.chain([program.packing()])), None)
                }
                _ => continue,
            };
            if let Some(place) = weight_cache.find(identity) {
                wants.places.insert((step, position), place);
                continue;
            }
            let offset = *wants.offsets.entry(identity).or_insert(wants.bytes);
            wants.pending.push(((step, position), offset));
            if offset == wants.bytes {
                wants.bytes += buffer.bytes().next_multiple_of(ALIGN);
                match value {
                    Some(value) => _ = wants.values.insert(value, offset),
                    None => wants.packings.entry(step).or_default().push((position, offset)),
                }
            }
        }
    }
    wants
}
