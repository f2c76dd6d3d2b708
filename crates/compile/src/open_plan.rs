//! A plan for all the sizes of a model with open shapes.
//!
//! It holds compiled kernels, and a slot of a [`SizeProgram`] wherever a plan for fixed shapes
//! holds a number. Binding it to a call's sizes runs that program and links the kernels, which
//! takes microseconds and compiles nothing.

use std::cell::RefCell;
use std::sync::Arc;

use tunesmith_graph::{Append, buffers_below, plan_memory};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{DType, Data, Graph, Size, Tensor, ValueId};
use tunesmith_runtime::step::{Step, StepMap};
use tunesmith_runtime::{Place, Plan, Port};

use crate::arena::{PendingPlace, bytes_of};
use crate::compiled::Compiled;
use crate::placement::{self, ConstantPlaces, PendingPlan};
use crate::program::{ALIGN, Linker, Program};
use crate::samples::Sample;
use crate::size_program::{SizeProgram, SizeProgramBuilder, SizeStep, Slot};
use crate::{Result, memory_limit};

pub struct OpenPlan {
    pub sizes: SizeProgram,
    pub programs: Vec<OpenProgram>,
    /// The distinct samples of the steps.
    pub samples: Vec<Sample<Slot>>,
    /// For each node, the steps of which a call runs one.
    pub steps: Vec<Vec<OpenStep>>,
    /// The order in which the nodes run. Its calls are positions in `steps`.
    pub flow: Vec<Step<OpenPlace, Slot>>,
    pub inputs: Vec<OpenPort>,
    pub outputs: Vec<OpenPort>,
    /// The bytes of the arena that every call needs.
    pub arena_bytes: Slot,
}

/// A program, with a slot for each of its sizes.
pub struct OpenProgram {
    pub program: Arc<Program>,
    /// The slots of [`Interface::sizes`](crate::program::Interface::sizes).
    pub sizes: Vec<Slot>,
    pub parameters: Vec<Slot>,
    pub requirements: Vec<Slot>,
}

pub struct OpenStep {
    /// The position of its node in the compiled graph.
    pub node: usize,
    /// A position in [`OpenPlan::programs`].
    pub program: usize,
    /// A position in [`OpenPlan::samples`].
    pub sample: usize,
    pub places: Vec<OpenPlace>,
    /// The bytes of the arena that a call needs if it runs this step.
    pub arena_bytes: Slot,
}

pub enum OpenPlace {
    Settled(Place),
    /// At this offset in the arena.
    Arena(Slot),
    /// The program's parameter block.
    Parameters,
}

pub struct OpenPort {
    pub dtype: DType,
    pub shape: Vec<Slot>,
    pub bytes: Slot,
}

/// An open plan at one call's sizes.
pub struct BoundPlan {
    pub plan: Plan,
    /// The positions in the compiled graph of the nodes that it runs.
    pub nodes: Vec<usize>,
    /// The value of each slot.
    pub values: Vec<i64>,
}

impl OpenPlan {
    /// Plans the arena for all buffers but the `constants`. `graph` is the graph of `compiled`.
    pub fn new(graph: &Graph, compiled: &Compiled, constants: ConstantPlaces) -> Self {
        let PendingPlan { mut arena, nodes, flow } = placement::assign(graph, compiled, constants);
        let mut sizes = SizeProgramBuilder::default();

        // One of a node's programs may store what is far too large at the sizes that another is for.
        // So their temporaries lie on top, where they take no room in a call that does not run them.
        let has_rival = |node: usize| {
            let mut choices = compiled.choices.iter().skip(node).take(2);
            choices.any(|choice| choice.is_alternative)
        };
        let temporaries = |node: usize, places: &[PendingPlace]| {
            let buffers = &compiled.layers[compiled.layer_of[node]].program.interface.buffers;
            let of_kind = places.iter().zip(buffers).filter_map(|(place, buffer)| match place {
                PendingPlace::Arena(at, _) if buffer.kind == BufferKind::Shared => Some(*at),
                _ => None,
            });
            Vec::from_iter(of_kind.filter(|_| has_rival(node)))
        };
        let on_top = Vec::from_iter(nodes.iter().flat_map(|(node, at)| temporaries(*node, at)));
        on_top.iter().for_each(|&buffer| arena.lifetimes[buffer].bytes = 0);
        let mut memory = plan_memory(&arena.lifetimes);
        on_top.iter().for_each(|&buffer| memory.offsets[buffer] = usize::MAX);

        // The typical sizes decide which buffer lies above which, and the offsets follow from that.
        let zero = sizes.size(0.into());
        let (mut starts, mut ends) = (vec![zero; arena.bytes.len()], vec![zero; arena.bytes.len()]);
        for (buffer, below) in buffers_below(&arena.lifetimes, &memory) {
            let below = Vec::from_iter(below.into_iter().map(|other| ends[other]));
            let bytes = sizes.size(arena.bytes[buffer].div_ceil(ALIGN as i64) * ALIGN as i64);
            starts[buffer] = sizes.fold(SizeStep::Max, &below, 0);
            ends[buffer] = sizes.step(SizeStep::Add(starts[buffer], bytes));
        }

        let open_place = |sizes: &mut SizeProgramBuilder, place: &PendingPlace| match *place {
            PendingPlace::Settled(ref place) => OpenPlace::Settled(place.clone()),
            PendingPlace::Arena(buffer, start) => {
                let start = sizes.size(start);
                OpenPlace::Arena(sizes.step(SizeStep::Add(starts[buffer], start)))
            }
        };
        let shared = RefCell::new(&mut sizes);
        let place = &mut |place: &PendingPlace| open_place(&mut shared.borrow_mut(), place);
        let number = &mut |size: &Size| shared.borrow_mut().size(*size);
        let flow = StepMap { place, number, call: &|at| at }.apply(&flow);

        let (mut steps, mut samples) = (Vec::<Vec<OpenStep>>::new(), Vec::new());
        for (node, places) in nodes {
            let (program, choice) = (compiled.layer_of[node], &compiled.choices[node]);
            let buffers = &compiled.layers[program].program.interface.buffers;
            let tops = Vec::from_iter(temporaries(node, &places).into_iter().map(|at| ends[at]));
            let arena_bytes = sizes.fold(SizeStep::Max, &tops, 0);
            let places = places.iter().zip(buffers).map(|(place, buffer)| match buffer.kind {
                BufferKind::Sizes => OpenPlace::Parameters,
                _ => open_place(&mut sizes, place),
            });
            let places = places.collect();
            let extents = choice.sample.extents.iter().map(|&(size, n)| (sizes.size(size), n));
            let sample = Sample { extents: extents.collect(), handicap: choice.sample.handicap };
            let sample = samples.iter().position(|known| *known == sample).unwrap_or_else(|| {
                samples.push(sample);
                samples.len() - 1
            });
            let step = OpenStep { node, program, sample, places, arena_bytes };
            match steps.last_mut().filter(|_| choice.is_alternative) {
                Some(alternatives) => alternatives.push(step),
                None => steps.push(vec![step]),
            }
        }

        let programs = compiled.layers.iter().map(|layer| {
            let interface = &layer.program.interface;
            OpenProgram {
                program: Arc::clone(&layer.program),
                sizes: sizes.sizes(interface.sizes()),
                parameters: sizes.sizes(interface.parameters.iter().copied()),
                requirements: sizes.sizes(interface.requirements.iter().copied()),
            }
        });
        let programs = programs.collect();
        let [mut inputs, mut outputs] = [&graph.inputs, &graph.outputs].map(|ids| {
            let port = |&id: &ValueId| {
                let value = graph.value(id);
                let shape = sizes.sizes(value.shape.iter().copied());
                OpenPort { dtype: value.dtype, shape, bytes: sizes.size(bytes_of(value)) }
            };
            Vec::from_iter(ids.iter().map(port))
        });
        on_top.iter().for_each(|&buffer| ends[buffer] = zero);
        // The kernels never see an input that is appended to, and its output has slack.
        for &Append { input, output, axis, slack, .. } in &compiled.appends {
            let mut value = graph.value(graph.outputs[output]).clone();
            value.shape[axis] += slack;
            (inputs[input].bytes, outputs[output].bytes) = (zero, sizes.size(bytes_of(&value)));
        }
        let arena_bytes = sizes.fold(SizeStep::Max, &ends, 0);
        Self { sizes: sizes.finish(), programs, samples, steps, flow, inputs, outputs, arena_bytes }
    }

    /// The step of each node that a call runs, given the values of the slots.
    pub fn steps_at(&self, values: &[i64]) -> Vec<&OpenStep> {
        let distances = self.samples.iter().map(|sample| sample.distance(|slot| values[slot.0]));
        let distances = Vec::from_iter(distances);
        let distance = |step: &OpenStep| distances[step.sample];
        let nearest = self.steps.iter().filter_map(|alternatives| {
            alternatives.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
        });
        nearest.collect()
    }

    /// The bytes of the inputs, the outputs and the arena in a call that runs these steps.
    pub fn bytes_at(&self, values: &[i64], steps: &[&OpenStep]) -> u64 {
        let of = |slot: Slot| values[slot.0] as u64;
        let arena =
            steps.iter().map(|step| of(step.arena_bytes)).fold(of(self.arena_bytes), u64::max);
        self.inputs.iter().chain(&self.outputs).map(|port| of(port.bytes)).sum::<u64>() + arena
    }

    /// The plan for these values of the symbols, which must be within the symbols' ranges. Returns
    /// `None` if the sizes are too large for the kernels' indices, or for memory.
    pub fn bind(&self, symbols: &[i64]) -> Result<Option<BoundPlan>> {
        let Some(values) = self.sizes.run(symbols) else { return Ok(None) };
        let of = |slots: &[Slot]| Vec::from_iter(slots.iter().map(|slot| values[slot.0]));
        let steps = self.steps_at(&values);
        if memory_limit::limit().is_some_and(|limit| self.bytes_at(&values, &steps) > limit) {
            return Ok(None);
        }

        let [inputs, outputs] = [&self.inputs, &self.outputs].map(|ports| {
            let port = |port: &OpenPort| Port {
                bytes: values[port.bytes.0] as usize,
                align: port.dtype.bytes(),
            };
            ports.iter().map(port).collect()
        });
        let bound_place = |place: &OpenPlace| match place {
            OpenPlace::Settled(place) => place.clone(),
            OpenPlace::Arena(slot) => Place::Arena(values[slot.0] as usize),
            OpenPlace::Parameters => Place::Unused,
        };
        let number = &mut |slot: &Slot| values[slot.0] as usize;
        let flow =
            StepMap { place: &mut { bound_place }, number, call: &|at| at }.apply(&self.flow);
        let mut linker = Linker::with_flow(inputs, outputs, flow);
        let kernels =
            |step: &&OpenStep| self.programs[step.program].program.interface.kernels.len();
        linker
            .expect(steps.iter().map(kernels).sum(), steps.iter().map(|it| it.places.len()).sum());
        let nodes = Vec::from_iter(steps.iter().map(|step| step.node));
        let mut bound = vec![None; self.programs.len()];
        for step in steps {
            let OpenProgram { program, sizes, parameters, requirements } =
                &self.programs[step.program];
            if requirements.iter().any(|slot| values[slot.0] < 0) {
                return Ok(None);
            }
            let (sizes, block) = bound[step.program].get_or_insert_with(|| {
                let block = Tensor::new(vec![parameters.len() as i64], Data::I64(of(parameters)));
                (of(sizes), Arc::new(block.expect("it has an element for each")))
            });
            let places = step.places.iter().map(|place| match place {
                OpenPlace::Parameters => Place::Table(Arc::clone(block)),
                _ => bound_place(place),
            });
            linker.add_sized(program, Phase::Run, places, sizes)?;
        }
        Ok(Some(BoundPlan { plan: linker.finish(), nodes, values }))
    }
}
