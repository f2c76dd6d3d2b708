//! Writes a plan as C: its kernels and tables of calls, between the fixed parts of the library.

use std::collections::HashMap;
use std::fmt::Write;
use std::ptr;

use tunesmith_codegen::render;
use tunesmith_compile::{ALIGN, Generated, Placement, Program, TensorSpec};
use tunesmith_ir::loops::Phase;
use tunesmith_ir::{DType, Isa};
use tunesmith_runtime::Place;

/// What the arena and each thread's scratch memory are rounded up to.
const PAGE: usize = 4096;

/// The contents of a library's files.
pub struct LibraryFiles {
    pub header: String,
    pub source: String,
    pub example: String,
    pub weights: Vec<u8>,
    /// The kernels' machine code. It is empty if they are C functions in `source`.
    pub code: Vec<u8>,
}

/// Appends bytes at the next aligned offset, and returns that offset.
fn append(all: &mut Vec<u8>, bytes: &[u8]) -> usize {
    all.resize(all.len().next_multiple_of(ALIGN), 0);
    all.extend_from_slice(bytes);
    all.len() - bytes.len()
}

/// Collects the weights and the kernels of a library, each only once.
#[derive(Default)]
struct LibraryBuilder {
    weights: Vec<u8>,
    code: Vec<u8>,
    prelude: String,
    kernels: String,
    /// The offset in `weights` of each block that has been added, by the block's address.
    offsets: HashMap<*const [u8], usize>,
    /// The result of [`Self::entries`] for each program that has been added, by its address.
    entries: HashMap<*const Program, Vec<String>>,
}

impl LibraryBuilder {
    /// Adds a block of weights unless it is there already, and returns its offset.
    fn weight(&mut self, bytes: &[u8]) -> usize {
        *self
            .offsets
            .entry(ptr::from_ref(bytes))
            .or_insert_with(|| append(&mut self.weights, bytes))
    }

    /// A place as a C initializer. `feeds` and `results` map the plan's inputs and outputs to their
    /// positions among the model's.
    fn place(&mut self, place: &Place, [feeds, results]: [&[usize]; 2]) -> String {
        match place {
            Place::Input(input) => format!("{{INPUT, {}}}", feeds[*input]),
            Place::Output(output) => format!("{{OUTPUT, {}}}", results[*output]),
            Place::Arena(offset) => format!("{{ARENA, {offset}}}"),
            Place::Constant(block, offset) => {
                format!("{{WEIGHTS, {}}}", self.weight(block.as_slice()) + offset)
            }
            Place::Table(table) => format!("{{WEIGHTS, {}}}", self.weight(table.bytes())),
            Place::Cursor(_) => unreachable!("a model with a loop has been refused"),
            Place::Unused => "{ARENA, 0}".into(),
        }
    }

    /// Adds a program's code, and returns a C expression for the address of each of its kernels
    /// that runs on every call.
    fn entries(&mut self, program: &Program, name: &str) -> &[String] {
        let (number, all) = (self.entries.len(), &program.interface.kernels);
        self.entries.entry(ptr::from_ref(program)).or_insert_with(|| match &program.generated {
            Generated::Machine(object) => {
                let start = append(&mut self.code, &object.code);
                let running = all
                    .iter()
                    .zip(&object.entries)
                    .filter(|(kernel, _)| kernel.phase == Phase::Run);
                running.map(|(_, entry)| format!("{name}_code + {}", start + entry)).collect()
            }
            Generated::Source(_) => {
                let mut lowered = program.lowered.clone();
                lowered.kernels.retain(|kernel| kernel.phase == Phase::Run);
                let source = render(&lowered, Isa::C, &format!("{name}_task{number}"));
                self.prelude = source.prelude;
                self.kernels += &(source.kernels + "\n");
                source.launches.into_iter().map(|launch| launch.name).collect()
            }
        })
    }
}

impl LibraryFiles {
    /// `ports` has the model's inputs and outputs. `feeds` maps each of the plan's inputs to its
    /// position among the model's.
    pub fn new(
        name: &str,
        isa: Isa,
        placement: &Placement,
        feeds: &[usize],
        ports: [&[TensorSpec]; 2],
    ) -> Self {
        let (mut builder, mut places, mut calls) =
            (LibraryBuilder::default(), String::new(), String::new());
        let (mut first, mut most_args, mut arena, mut scratch) = (0, 1, 0usize, 0);
        let results: Vec<_> = (0..ports[1].len()).filter(|&at| ports[1][at].bytes() > 0).collect();
        for (program, arguments) in &placement.steps {
            let listed: Vec<_> =
                arguments.iter().map(|place| builder.place(place, [feeds, &results])).collect();
            let _ = writeln!(places, "    {},", listed.join(", "));
            let running =
                program.interface.kernels.iter().filter(|kernel| kernel.phase == Phase::Run);
            for (kernel, entry) in running.zip(builder.entries(program, name)) {
                let _ = writeln!(
                    calls,
                    "    {{{entry}, {}, {first}, {}}},",
                    kernel.work,
                    arguments.len()
                );
            }
            for (place, buffer) in arguments.iter().zip(&program.interface.buffers) {
                if let Place::Arena(offset) = place {
                    arena = arena.max(offset + buffer.bytes());
                }
            }
            (first, most_args) = (first + arguments.len(), most_args.max(arguments.len()));
            scratch = (program.interface.scratch_bytes.typical() as usize).max(scratch);
        }
        let LibraryBuilder { weights, code, prelude, kernels, .. } = builder;
        let is_fit = match isa {
            Isa::Avx512 => {
                "x86_has(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, 0xe6)"
            }
            Isa::Avx2 => "x86_has(bit_AVX2, 0x6)",
            _ => "1",
        };
        let kernels = match isa {
            Isa::C => format!("{prelude}\n{kernels}"),
            _ => format!("INCLUDE({name}_code, \".text\", \"{name}.code\");\n\n"),
        };
        let ([arena, scratch], [inputs, outputs]) =
            ([arena, scratch].map(|bytes| bytes.next_multiple_of(PAGE)), ports.map(<[_]>::len));
        let middle = format!(
            "{kernels}\
            #define CPU_IS_FIT {is_fit}\n\
            #define WEIGHT_BYTES {}u\n#define ARENA_BYTES {arena}u\n#define SCRATCH_BYTES {scratch}u\n\
            enum {{ INPUTS = {inputs}, OUTPUTS = {outputs}, MAX_ARGUMENTS = {most_args} }};\n\n\
            static const place_t places[] = {{\n{places}    {{0}},\n}};\n\n\
            static const call_t calls[] = {{\n{calls}    {{0}},\n}};\n",
            weights.len()
        );
        let upper = name.to_uppercase();
        // Replace both placeholders in one pass, since the name may itself contain either of them.
        let fill_in = |text: &str| {
            Vec::from_iter(text.split("UPPER").map(|part| part.replace("PREFIX", name)))
                .join(&upper)
        };
        let (above, below) =
            include_str!("header.h").split_once("PORTS").expect("it has that place");
        Self {
            header: [fill_in(above), describe(&upper, ports), fill_in(below)].concat(),
            source: [
                fill_in(include_str!("opening.c")),
                middle,
                fill_in(include_str!("runtime.c")),
            ]
            .join("\n"),
            example: fill_in(include_str!("example.c")),
            weights,
            code,
        }
    }
}

/// The header's lines about the inputs and the outputs.
fn describe(upper: &str, ports: [&[TensorSpec]; 2]) -> String {
    let mut text = String::new();
    for (side, specs) in ["INPUTS", "OUTPUTS"].into_iter().zip(ports) {
        for (number, TensorSpec { name, dtype, shape }) in specs.iter().enumerate() {
            // Nothing in a name may end the comment.
            let name =
                name.replace(|c: char| !(c.is_ascii_alphanumeric() || "_.:/- ".contains(c)), "_");
            let kind = match dtype {
                DType::F32 => "float",
                DType::F64 => "double",
                DType::I32 => "int32_t",
                DType::I64 => "int64_t",
                DType::Bool => "uint8_t",
            };
            let axes: String = shape.iter().map(|extent| format!("[{extent}]")).collect();
            let _ = writeln!(
                text,
                "/* {}[{number}] is \"{name}\": {kind}{axes} */",
                side.to_lowercase()
            );
        }
        let _ = writeln!(text, "#define {upper}_{side} {}", specs.len());
    }
    let sizes: Vec<_> =
        ports.into_iter().flatten().map(|spec| format!("{}u", spec.bytes())).collect();
    text + &format!(
        "/* The size of each input, and then of each output. */\n#define {upper}_BYTES {{{}}}\n",
        sizes.join(", ")
    )
}
