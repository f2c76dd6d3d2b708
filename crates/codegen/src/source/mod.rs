//! Renders the loop IR as C, OpenCL or CUDA. One renderer writes all three, and asks a [`Dialect`]
//! for the few things in which they differ.

mod c;
mod cuda;
mod dialect;
mod helpers;
mod index;
mod matrix;
mod merge_accesses;
mod opencl;
mod packed_sums;
mod scalar;
mod syntax;
mod tensor_cores;
mod thread;
mod vector;

use std::collections::BTreeMap;

use tunesmith_ir::loops::{
    Block, BufferKind, Kernel, Launch, LoweredFunc, Op, Phase, Stmt, for_each_block,
};
use tunesmith_ir::{Api, DType, Index, Isa, Shape, Size, Var};

use dialect::{Dialect, KernelBuffer};
use syntax::{identifier, value_type};

/// A lowered function's kernels as one file, which defines `PREFIX_0`, `PREFIX_1` and so on.
///
/// In C each kernel has the same signature as those of an [`Object`](crate::Object). On a GPU each
/// takes the arguments that its [`Launch`] lists.
#[derive(Clone, Debug)]
pub struct Source {
    /// Types and macros, which are the same for every lowered function of a target.
    pub prelude: String,
    pub kernels: String,
    pub launches: Vec<Launch>,
    /// Whether the kernels compute in `f64`, which an OpenCL device may lack.
    pub needs_f64: bool,
}

impl Source {
    pub fn text(&self) -> String {
        format!("{}\n{}", self.prelude, self.kernels)
    }
}

/// Renders a lowered function that passes its verifier. For any CPU, the language is C.
pub fn render(lowered: &LoweredFunc, isa: Isa, prefix: &str) -> Source {
    let dialect: &dyn Dialect = match isa {
        Isa::Gpu(gpu) if gpu.api == Api::Cuda => &cuda::CudaDialect(gpu),
        Isa::Gpu(_) => &opencl::OpenClDialect,
        _ => &c::CDialect,
    };
    let numbered = |(at, name): (usize, &String)| identifier(name, at);
    let buffers: Vec<_> =
        lowered.buffers.iter().map(|buffer| &buffer.name).enumerate().map(numbered).collect();
    let (mut kernels, mut launches) = (helpers::definitions(lowered, dialect, prefix), Vec::new());
    let is_product = |op: &Op| matches!(op, Op::WarpProduct(_));
    if let Some(gpu) = isa.gpu().filter(|_| lowered.kernels.iter().any(|it| it.any_op(is_product)))
    {
        kernels.push(tensor_cores::definitions(gpu).into());
    }
    for (number, kernel) in lowered.kernels.iter().enumerate() {
        // Variables are numbered after the buffers, since a loop may have a buffer's name.
        let vars = (buffers.len()..).zip(&kernel.names).map(numbered).collect();
        let launch = lowered.launch(kernel, format!("{prefix}_{number}"));
        let (text, depth) = (format!("// {}\n", identifier(&kernel.name, number)), 0);
        let mut writer = Writer {
            lowered,
            kernel,
            dialect,
            prefix,
            buffers: &buffers,
            vars,
            text,
            depth,
            wants_packing: isa.gpu().is_some_and(|gpu| gpu.api == Api::OpenCl && gpu.warp == 1),
            packing: None,
        };
        writer.kernel(&launch);
        kernels.push(writer.text);
        launches.push(launch);
    }
    let mut needs_f64 = false;
    for kernel in &lowered.kernels {
        for_each_block(&kernel.body, &mut |block| {
            needs_f64 |= block.insts.iter().any(|inst| inst.dtype == DType::F64);
        });
    }
    let (prelude, kernels) = (dialect.prelude(isa.lanes()), kernels.join("\n"));
    Source { prelude, kernels, launches, needs_f64 }
}

struct Writer<'a> {
    lowered: &'a LoweredFunc,
    kernel: &'a Kernel,
    dialect: &'a dyn Dialect,
    prefix: &'a str,
    buffers: &'a [String],
    vars: Vec<String>,
    text: String,
    depth: usize,
    /// Whether the device is a CPU run through OpenCL, for which `packed_sums` applies.
    wants_packing: bool,
    /// If the current tile's first accumulators are packed into vectors: the vectors' width, and
    /// the number of packed accumulators.
    packing: Option<(usize, usize)>,
}

impl Writer<'_> {
    /// Appends a line. A leading `}` lowers the indentation, and a trailing `{` raises it.
    fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref();
        self.depth -= usize::from(line.starts_with('}'));
        self.text.extend(["  ".repeat(self.depth).as_str(), line, "\n"]);
        self.depth += usize::from(line.ends_with('{'));
    }

    fn kernel(&mut self, launch: &Launch) {
        let (lowered, kernel, names) = (self.lowered, self.kernel, self.buffers);
        let parameters = lowered.parameters_of(kernel);
        let block = lowered.parameter_block().filter(|_| !parameters.is_empty());
        let used = block.map(|position| (position, false)).into_iter().chain(kernel.buffers());
        let named = used.map(|(position, is_written)| {
            let buffer = &lowered.buffers[position];
            KernelBuffer {
                position,
                name: &names[position],
                element: if buffer.dtype == DType::Bool { "u8" } else { value_type(buffer.dtype) },
                kind: buffer.kind,
                is_written,
                is_constant: matches!(buffer.kind, BufferKind::Packed | BufferKind::Sizes)
                    && kernel.phase == Phase::Run,
                scratch_offset: match buffer.kind {
                    BufferKind::Scratch => self.index(&lowered.scratch_offset(position).into()),
                    _ => String::new(),
                },
            }
        });
        let mut lines = self.dialect.open(launch, &named.collect::<Vec<_>>());
        if let Some(block) = block {
            // They come as early as they can, since the offsets of scratch buffers use them.
            let declared = lines.iter().rposition(|line| line.contains(&names[block]));
            let after = 1 + declared.expect("the block is one of the kernel's buffers");
            let declare = |(at, _)| format!("const i64 size{at} = {}[{at}];", names[block]);
            lines.splice(after..after, parameters.into_iter().map(declare));
        }
        lines.into_iter().for_each(|line| self.line(line));
        if kernel.any_op(|op| matches!(op, Op::Flag(_))) {
            self.line("i32 flagged = 0;");
        }
        if kernel.any_op(|op| matches!(op, Op::Matrix(_))) {
            self.line(matrix::DECLARATION);
        }
        self.delinearize(&kernel.grid, "item");
        self.delinearize(&kernel.threads, "thread");
        self.body(&kernel.body);
        self.dialect.close().iter().for_each(|line| self.line(line));
    }

    /// Defines `vars` from `number`, which counts their combinations in row-major order.
    fn delinearize(&mut self, vars: &[Var], number: &str) {
        let extents: Vec<_> = vars.iter().map(|var| self.kernel.ranges[var.0].extent()).collect();
        let operand = |writer: &Self, size: &Size| match writer.index(&(*size).into()) {
            text if size.is_open() => format!("({text})"),
            text => text,
        };
        for (depth, &var) in vars.iter().enumerate() {
            let mut value = number.to_owned();
            let (open, fixed): (Vec<Size>, Vec<Size>) =
                extents[depth + 1..].iter().partition(|extent| extent.is_open());
            for inside in open.iter().chain(&[fixed.elements()]).filter(|&&inside| inside != 1) {
                value += &format!(" / {}", operand(self, inside));
            }
            if depth > 0 {
                value += &format!(" % {}", operand(self, &extents[depth]));
            }
            let kind = self.index_type(&var.into());
            self.line(format!("const {kind} {} = {value};", self.vars[var.0]));
        }
    }

    fn body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Block(block) => self.block(block),
                Stmt::Sync(sync) => {
                    self.dialect.sync(*sync).into_iter().for_each(|line| self.line(line))
                }
                Stmt::For { var, start, end, body } => {
                    let (name, kind) =
                        (self.vars[var.0].clone(), self.index_type(&(Index::from(*var) + 1)));
                    let (start, end) = (self.index(start), self.index(end));
                    self.dialect.no_unroll_pragma().into_iter().for_each(|line| self.line(line));
                    self.line(format!(
                        "for ({kind} {name} = {start}; {name} < {end}; {name}++) {{"
                    ));
                    self.body(body);
                    self.line("}");
                }
                Stmt::If { test, then, otherwise } => {
                    self.line(format!("if ({} >= 0) {{", self.index(test)));
                    self.body(then);
                    if !otherwise.is_empty() {
                        self.line("} else {");
                        self.body(otherwise);
                    }
                    self.line("}");
                }
                Stmt::Flagged(body) => {
                    self.line("if (flagged) {");
                    self.line("flagged = 0;");
                    self.body(body);
                    self.line("}");
                }
                Stmt::Tile { body, .. } => {
                    self.line("{");
                    self.declare_accumulators(body);
                    self.body(body);
                    self.line("}");
                }
            }
        }
    }

    fn declare_accumulators(&mut self, body: &[Stmt]) {
        let mut types = BTreeMap::new();
        for_each_block(body, &mut |block| {
            for inst in &block.insts {
                if let Op::Set(number, _) | Op::Take(number) = inst.op {
                    types.insert(number, inst.dtype);
                }
            }
        });
        self.packing = self.wants_packing.then(|| packed_sums::packing(body)).flatten();
        let (width, packed) = self.packing.unwrap_or((1, 0));
        (0..packed / width).for_each(|number| self.line(format!("float{width} w{number} = 0;")));
        for (number, dtype) in types.split_off(&packed) {
            let (kind, zero) = match self.kernel.lanes == 1 || dtype == DType::I64 {
                true => (value_type(dtype), "0"),
                false => (vector::vector_type(dtype), "{0}"),
            };
            self.line(format!("{kind} a{number} = {zero};"));
        }
    }

    fn block(&mut self, block: &Block) {
        let (live, mut bases) = (block.live(), Vec::new());
        for (inst, _) in block.insts.iter().zip(&live).filter(|&(_, &is_live)| is_live) {
            bases.extend(inst.op.addresses().map(|address| address.position.base));
            bases.extend(inst.op.number().map(|position| position.base));
        }
        bases.sort_unstable();
        bases.dedup();
        self.line("{");
        for base in bases {
            let index = &self.kernel.bases[base];
            self.line(format!("const {} b{base} = {};", self.index_type(index), self.index(index)));
        }
        if self.kernel.lanes > 1 {
            self.vector_block(block, &live);
        } else if !self.packed_block(block) {
            self.thread_block(block, &live);
        }
        self.line("}");
    }
}
