//! Writes a plan as the C tables that `opening.c` declares.
//!
//! Wherever a number may depend on a call's sizes, a table holds a *slot*: the position of the
//! operation that computes it. A plan of fixed shapes is written in the same way, and its
//! operations run only once.

use std::collections::HashMap;
use std::fmt::Write;

use tunesmith_compile::open_plan::{OpenPlace, OpenPlan, OpenProgram, OpenStep};
use tunesmith_compile::size_program::{SizeProgram, SizeProgramBuilder, SizeStep, Slot};
use tunesmith_compile::{ImportedModel, ModelPort};
use tunesmith_ir::loops::Phase;
use tunesmith_ir::{Shape, Size};
use tunesmith_onnx::Relation;
use tunesmith_runtime::Place;
use tunesmith_runtime::step::{Cursor, Loop, Motion, Step, Trips};

use super::contents::Contents;

/// The rows of a C array, as initializers.
#[derive(Default)]
struct Table(Vec<String>);

impl Table {
    /// Appends rows, and returns their `struct range`.
    fn extend(&mut self, rows: impl IntoIterator<Item = String>) -> String {
        let first = self.0.len();
        self.0.extend(rows);
        format!("{{{first}, {}}}", self.0.len())
    }

    /// The array's definition. It ends with a row of zeros, since C has no empty arrays.
    fn define(&self, kind: &str, name: &str) -> String {
        let mut text = format!("static const struct {kind} {name}[] = {{\n");
        self.0.iter().for_each(|row| _ = writeln!(text, "    {{{row}}},"));
        text + "    {0},\n};\n"
    }
}

/// The table of operations, which holds several size programs one after another.
#[derive(Default)]
struct Operations {
    table: Table,
    /// The position of the first operation of the latest program.
    start: usize,
}

impl Operations {
    /// Appends a program. `symbol` gives the operation for the symbol with a number.
    fn append(&mut self, program: &SizeProgram, symbol: impl Fn(usize) -> String) {
        self.start = self.table.0.len();
        for step in &program.steps {
            let binary = |kind: &str, a, b| format!("{kind}, {}, {}", self.slot(a), self.slot(b));
            let row = match *step {
                SizeStep::Symbol(number) => symbol(number),
                SizeStep::Number(number) => format!("NUMBER, {number}, 0"),
                SizeStep::Add(a, b) => binary("SUM", a, b),
                SizeStep::Mul(a, b) => binary("PRODUCT", a, b),
                SizeStep::Div(a, b) => binary("QUOTIENT", a, b),
                SizeStep::Min(a, b) => binary("SMALLER", a, b),
                SizeStep::Max(a, b) => binary("LARGER", a, b),
            };
            self.table.0.push(row);
        }
    }

    /// The position in the table of a slot of the latest program.
    fn slot(&self, slot: Slot) -> usize {
        self.start + slot.0
    }

    /// Copies slots of the latest program so that they lie side by side, and returns their range.
    fn gather(&mut self, slots: &[Slot]) -> String {
        let copies = Vec::from_iter(slots.iter().map(|&slot| copy(self.slot(slot))));
        self.table.extend(copies)
    }
}

fn copy(slot: usize) -> String {
    format!("COPY, {slot}, {slot}")
}

/// Defines the tables and their constants, and adds the plan's kernels and weights to `contents`.
pub fn write(model: &ImportedModel, plan: &OpenPlan, contents: &mut Contents) -> String {
    let mut operations = Operations::default();
    let (interface, symbols) = write_interface(model, &mut operations);
    operations.append(&plan.sizes, |number| copy(symbols[number]));
    let mut writer = StepWriter {
        model,
        plan,
        contents,
        operations,
        written: HashMap::new(),
        tables: PlanTables::default(),
    };
    plan.steps.iter().for_each(|variants| writer.add_node(variants));
    let main_steps = writer.steps(&plan.flow);

    let StepWriter { operations, tables, .. } = writer;
    let PlanTables { steps, cursors, nodes, variants, extents, places, programs, calls } = tables;
    let most_arguments = plan.steps.iter().flatten().map(|step| step.places.len()).max();
    let constants = format!(
        "#define SIZE_LIMIT {}\n\
        enum {{ SLOTS = {}, ARENA_SLOT = {}, MAX_ARGUMENTS = {} }};\n\
        enum {{ NODE_COUNT = {}, CURSORS = {} }};\n\
        static const struct range main_steps = {main_steps};\n",
        Size::LIMIT,
        operations.table.0.len(),
        operations.slot(plan.arena_bytes),
        most_arguments.unwrap_or(1),
        nodes.0.len(),
        cursors.0.len(),
    );
    [
        constants,
        interface,
        operations.table.define("operation", "operations"),
        calls.define("call", "calls"),
        programs.define("program", "programs"),
        places.define("place", "places"),
        extents.define("extent", "extents"),
        variants.define("variant", "variants"),
        nodes.define("node", "nodes"),
        cursors.define("cursor", "cursors"),
        steps.define("step", "steps"),
    ]
    .join("\n")
}

/// Defines what follows from the dimensions alone: their limits, the guards and the ports. Also
/// returns the slot of each of the plan's symbols.
fn write_interface(model: &ImportedModel, operations: &mut Operations) -> (String, Vec<usize>) {
    let (dimensions, mut sizes) = (&model.dimensions, SizeProgramBuilder::default());
    let limits = dimensions.list.iter().map(|dimension| dimension.symbol);
    let limits = Table(limits.map(|symbol| format!("{}, {}", symbol.least, symbol.most)).collect());

    // This program comes first, so its slots are positions in the table as they are.
    let guard_slots = sizes.sizes(dimensions.guards.iter().map(|guard| guard.size));
    let guards = dimensions.guards.iter().zip(&guard_slots).map(|(guard, Slot(slot))| {
        let relation = match guard.relation {
            Relation::Zero => "ZERO",
            Relation::NonZero => "NON_ZERO",
            Relation::NonNegative => "NON_NEGATIVE",
        };
        format!("{relation}, {slot}")
    });
    let guards = Table(guards.collect());
    let guard_end = guard_slots.iter().map(|slot| slot.0 + 1).max().unwrap_or(0);

    let symbols = sizes.sizes(dimensions.symbols.iter().copied());
    let port_slots = |ModelPort { dtype, shape, .. }: &ModelPort| {
        let bytes = sizes.size(dtype.bytes_for(shape.elements()));
        (sizes.sizes(shape.iter().copied()), bytes)
    };
    let ports = Vec::from_iter(model.inputs.iter().chain(&model.outputs).map(port_slots));
    operations.append(&sizes.finish(), |number| format!("DIM, {number}, 0"));
    let port =
        |(shape, Slot(bytes)): (Vec<_>, _)| format!("{}, {bytes}", operations.gather(&shape));
    let ports = Table(ports.into_iter().map(port).collect());

    let text = [
        format!("enum {{ GUARDS = {}, GUARD_SLOTS = {guard_end} }};\n", guards.0.len()),
        limits.define("limit", "limits"),
        guards.define("guard", "guards"),
        ports.define("port", "ports"),
    ];
    (text.join("\n"), symbols.into_iter().map(|slot| slot.0).collect())
}

#[derive(Default)]
struct PlanTables {
    steps: Table,
    cursors: Table,
    nodes: Table,
    variants: Table,
    extents: Table,
    places: Table,
    programs: Table,
    calls: Table,
}

/// Where a program has been written.
#[derive(Clone, Copy)]
struct WrittenProgram {
    /// Its position in the table of programs.
    row: usize,
    /// The first slot of its parameter block.
    parameters: usize,
}

struct StepWriter<'a> {
    model: &'a ImportedModel,
    plan: &'a OpenPlan,
    contents: &'a mut Contents,
    operations: Operations,
    /// By position in [`OpenPlan::programs`]. Those that run only at load are never written.
    written: HashMap<usize, WrittenProgram>,
    tables: PlanTables,
}

impl StepWriter<'_> {
    /// Writes some steps side by side, after those inside them, and returns their range.
    fn steps(&mut self, steps: &[Step<OpenPlace, Slot>]) -> String {
        let rows = Vec::from_iter(steps.iter().map(|step| self.step(step)));
        self.tables.steps.extend(rows)
    }

    fn step(&mut self, step: &Step<OpenPlace, Slot>) -> String {
        match step {
            Step::Calls(nodes) => format!("NODES, .nodes = {{{}, {}}}", nodes.start, nodes.end),
            Step::Copy { from, to, bytes } => {
                let [from, to] = [from, to].map(|place| self.flow_place(Some(place)));
                format!("TRANSFER, .transfer = {{{from}, {to}, {}}}", self.operations.slot(*bytes))
            }
            Step::Loop(Loop { trips, condition, counter, cursors, body }) => {
                let trips = match trips {
                    Trips::Count(count) => format!("{{VALUES, {}}}", self.operations.slot(*count)),
                    Trips::At(place) => self.flow_place(Some(place)),
                    Trips::Unlimited => self.flow_place(None),
                };
                let [condition, counter] =
                    [condition, counter].map(|place| self.flow_place(place.as_ref()));
                let cursors = Vec::from_iter(cursors.iter().map(|cursor| self.cursor(cursor)));
                let (cursors, body) = (self.tables.cursors.extend(cursors), self.steps(body));
                format!("LOOP, .loop = {{{trips}, {condition}, {counter}, {cursors}, {body}}}")
            }
            Step::Branch { condition, arms } => {
                let condition = self.flow_place(Some(condition));
                let [first, second] = arms.each_ref().map(|arm| self.steps(arm));
                format!("BRANCH, .branch = {{{condition}, {{{first}, {second}}}}}")
            }
        }
    }

    fn cursor(&mut self, Cursor { number, bytes, motion }: &Cursor<OpenPlace, Slot>) -> String {
        let (motion, places) = match motion {
            Motion::Forwards(whole) => ("FORWARDS", [Some(whole), None]),
            Motion::Backwards(whole) => ("BACKWARDS", [Some(whole), None]),
            Motion::Alternating(pair) => ("ALTERNATING", pair.each_ref().map(Some)),
        };
        let [first, second] = places.map(|place| self.flow_place(place));
        format!("{number}, {}, {motion}, {{{first}, {second}}}", self.operations.slot(*bytes))
    }

    /// The initializer of a place that a step names. No such place is a parameter block.
    fn flow_place(&mut self, place: Option<&OpenPlace>) -> String {
        format!("{{{}}}", self.place(place.unwrap_or(&OpenPlace::Settled(Place::Unused)), 0))
    }

    fn add_node(&mut self, variants: &[OpenStep]) {
        let rows = Vec::from_iter(variants.iter().map(|variant| self.variant(variant)));
        let range = self.tables.variants.extend(rows);
        self.tables.nodes.0.push(range);
    }

    fn variant(&mut self, step: &OpenStep) -> String {
        let OpenStep { program, sample, places, arena_bytes, .. } = step;
        let sample = &self.plan.samples[*sample];
        let WrittenProgram { row, parameters } = self.program(*program);
        let places = Vec::from_iter(places.iter().map(|place| self.place(place, parameters)));
        let extent = |&(slot, sampled): &_| format!("{}, {sampled}", self.operations.slot(slot));
        let extents = self.tables.extents.extend(sample.extents.iter().map(extent));
        let (places, arena) =
            (self.tables.places.extend(places), self.operations.slot(*arena_bytes));
        format!("{row}, {places}, {extents}, {}, {arena}", sample.handicap)
    }

    fn place(&mut self, place: &OpenPlace, parameters: usize) -> String {
        match place {
            OpenPlace::Arena(offset) => format!("ARENA, {}", self.operations.slot(*offset)),
            OpenPlace::Parameters => format!("VALUES, {parameters}"),
            OpenPlace::Settled(place) => match place {
                Place::Input(input) => format!("INPUT, {}", self.model.feeds[*input]),
                Place::Output(output) => format!("OUTPUT, {}", self.model.results[*output]),
                Place::Constant(block, offset) => {
                    format!("WEIGHTS, {}", self.contents.add_weights(block.as_slice()) + offset)
                }
                Place::Table(table) => {
                    format!("WEIGHTS, {}", self.contents.add_weights(table.bytes()))
                }
                Place::Cursor(number) => format!("CURSOR, {number}"),
                Place::Unused => "UNUSED, 0".into(),
                Place::Arena(_) => unreachable!("an offset in the arena is a slot"),
            },
        }
    }

    fn program(&mut self, position: usize) -> WrittenProgram {
        if let Some(&written) = self.written.get(&position) {
            return written;
        }
        let OpenProgram { program, sizes, parameters, requirements } =
            &self.plan.programs[position];
        let Self { operations, tables, .. } = self;
        let written =
            WrittenProgram { row: tables.programs.0.len(), parameters: operations.table.0.len() };
        operations.gather(parameters);
        let requirements = operations.gather(requirements);

        let (kernels, buffers) = (&program.interface.kernels, program.interface.buffers.len());
        let (work, scratch) = sizes[buffers..].split_at(2 * kernels.len());
        let running =
            kernels.iter().zip(work.chunks(2)).filter(|(kernel, _)| kernel.phase == Phase::Run);
        let calls = running.zip(self.contents.add_kernels(program));
        let calls = calls.map(|((_, work), entry)| {
            format!("{entry}, {}, {}", operations.slot(work[0]), operations.slot(work[1]))
        });
        let (calls, scratch) = (tables.calls.extend(calls), operations.slot(scratch[0]));
        tables.programs.0.push(format!("{calls}, {requirements}, {scratch}"));
        self.written.insert(position, written);
        written
    }
}
