//! The text form of the loop IR.

use std::fmt::{self, Display, Formatter};

use super::{
    Address, Block, BufferKind, Field, Kernel, LoweredFunc, MatrixOp, MatrixRows, Op, Phase,
    Position, Spread, Stmt, Sync, Value,
};
use crate::Index;

impl Display for LoweredFunc {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for buffer in &self.buffers {
            let kind = match buffer.kind {
                BufferKind::Argument(_) => "argument",
                BufferKind::Output(_) => "output",
                BufferKind::Packed => "packed",
                BufferKind::Shared => "shared",
                BufferKind::Scratch => "scratch",
                BufferKind::Local(_) => "local",
                BufferKind::Sizes => "parameter",
            };
            writeln!(f, "{kind} {}: {}[{}]", buffer.name, buffer.dtype, buffer.elements)?;
        }
        self.kernels
            .iter()
            .try_for_each(|kernel| write!(f, "\n{}", Printer { lowered: self, kernel }))
    }
}

impl LoweredFunc {
    /// The text of the kernels that run at load. It refers to buffers by name, so it does not
    /// depend on their positions.
    pub fn load_text(&self) -> String {
        let kernels = self.kernels.iter().filter(|kernel| kernel.phase == Phase::Load);
        kernels.map(|kernel| Printer { lowered: self, kernel }.to_string()).collect()
    }
}

impl Display for Printer<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let kernel = self.kernel;
        let when = if kernel.phase == Phase::Load { " at load" } else { "" };
        write!(f, "kernel {}{when}, {} lanes", kernel.name, kernel.lanes)?;
        if kernel.may_flush {
            write!(f, ", may flush subnormals")?;
        }
        if let Some(buffer) = kernel.streamed {
            write!(f, ", streams {}", self.lowered.buffers[buffer].name)?;
        }
        for (at, var) in kernel.grid.iter().enumerate() {
            let kind = if at == 0 && kernel.has_rounds { "in turn" } else { "parallel" };
            write!(f, ", {kind} {} < {}", kernel.names[var.0], kernel.ranges[var.0].extent())?;
        }
        for var in &kernel.threads {
            write!(f, ", thread {} < {}", kernel.names[var.0], kernel.ranges[var.0].count())?;
        }
        writeln!(f, ":")?;
        self.body(f, &kernel.body, 1)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

struct Printer<'a> {
    lowered: &'a LoweredFunc,
    kernel: &'a Kernel,
}

impl Printer<'_> {
    fn body(&self, f: &mut Formatter, body: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stmt in body {
            match stmt {
                Stmt::Block(block) => self.block(f, block, &indent)?,
                Stmt::Sync(Sync::Barrier) => writeln!(f, "{indent}barrier")?,
                Stmt::Sync(Sync::Commit) => writeln!(f, "{indent}commit copies")?,
                Stmt::Sync(Sync::Await(left)) => {
                    writeln!(f, "{indent}await all but {left} commits")?
                }
                Stmt::For { var, start, end, body } => {
                    let (name, start) = (&self.kernel.names[var.0], self.index(start));
                    writeln!(f, "{indent}for {name} in {start} .. {}:", self.index(end))?;
                    self.body(f, body, depth + 1)?;
                }
                Stmt::If { test, then, otherwise } => {
                    let left = self.index(&test.without_constant());
                    writeln!(f, "{indent}if {left} >= {}:", -test.constant())?;
                    self.body(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{indent}else:")?;
                        self.body(f, otherwise, depth + 1)?;
                    }
                }
                Stmt::Flagged(body) => {
                    writeln!(f, "{indent}if flagged:")?;
                    self.body(f, body, depth + 1)?;
                }
                Stmt::Tile { count, body } => {
                    writeln!(f, "{indent}tile of {count} accumulators:")?;
                    self.body(f, body, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn block(&self, f: &mut Formatter, block: &Block, indent: &str) -> fmt::Result {
        let lowercase = |op: &dyn fmt::Debug| format!("{op:?}").to_lowercase();
        let masked = |mask: &Option<Value>| mask.map_or(String::new(), |m| format!(" where {m}"));
        let live = block.live();
        for (at, inst) in block.insts.iter().enumerate().filter(|(at, _)| live[*at]) {
            let text = match &inst.op {
                Op::Const(value) => value.to_string(),
                Op::Lanes(bits) => format!("lanes {bits:#b}"),
                Op::Index(position) => self.position(position),
                Op::Load(address, mask) => self.address(address) + &masked(mask),
                Op::Unary(op, a) => format!("{}({a})", lowercase(op)),
                Op::Binary(op, a, b) => format!("{}({a}, {b})", lowercase(op)),
                Op::MulAdd(a, b, c) => format!("{a} * {b} + {c}"),
                Op::Dot(kind, a, b, c) => format!("dot_{}({a}, {b}) + {c}", lowercase(kind)),
                Op::Field(a, Field { shift, bits, signed, parts }) => {
                    let (sign, of) = (if *signed { 'i' } else { 'u' }, 32 / parts);
                    format!("{sign}{bits} at bit {shift} of each {of} in {a}")
                }
                Op::Join(a, b, bits) => format!("join{bits}({a}, {b})"),
                Op::SubtractParts(a, b, parts) => format!("sub{}({a}, {b})", 32 / parts),
                Op::Mask(a, b) => format!("{a} & {b}"),
                Op::Divide(a, divisor) => format!("{a} / {divisor}"),
                Op::Select(a, b, c) => format!("select({a}, {b}, {c})"),
                Op::Cast(a) => format!("{}({a})", inst.dtype),
                Op::Across(op, a) => format!("{} across {a}", lowercase(op)),
                Op::Permute(a, order) => format!("permute({a}, {order:?})"),
                Op::Unzip { a, b, groups, odd } => {
                    let which = if *odd { "odd" } else { "even" };
                    format!("{which} {}({a}, {b})", if *groups { "groups" } else { "lanes" })
                }
                Op::Take(number) => format!("acc{number}"),
                Op::Set(number, a) => format!("acc{number} = {a}"),
                Op::Store(to, a, mask) => format!("{} = {a}{}", self.address(to), masked(mask)),
                Op::WarpProduct(product) => {
                    let list = |items: Vec<String>| items.join(" ");
                    let sums = list(product.sums.map(|sum| format!("a{sum}")).into());
                    let [first, second, column] = product
                        .fragments
                        .each_ref()
                        .map(|values| list(values.iter().map(Value::to_string).collect()));
                    format!("{sums} += {:?} ({first}; {second}) * ({column})", product.kind)
                }
                Op::Copy { to, from, exists, inside } => {
                    let (to, from) =
                        (self.address(to) + &masked(exists), self.address(from) + &masked(inside));
                    format!("copy {from} to {to}")
                }
                Op::Matrix(op) => self.matrix(op),
                Op::Prefetch(address) => format!("prefetch {}", self.address(address)),
                Op::Fail(a) => format!("fail if {a}"),
                Op::Flag(a) => format!("flag if {a}"),
            };
            match inst.op.is_effect() {
                true => writeln!(f, "{indent}{text}")?,
                false => writeln!(f, "{indent}{} = {text}", Value(at))?,
            }
        }
        Ok(())
    }

    fn matrix(&self, op: &MatrixOp) -> String {
        let rows = |MatrixRows { first, stride }: &MatrixRows| {
            format!("{}, rows {} bytes apart", self.address(first), self.position(stride))
        };
        match op {
            MatrixOp::Configure(shapes) => format!("shape matrices by {}", self.address(shapes)),
            MatrixOp::Zero(number) => format!("m{number} = 0"),
            MatrixOp::Load(number, from) => format!("m{number} = {}", rows(from)),
            MatrixOp::Store(number, to) => format!("store m{number} at {}", rows(to)),
            MatrixOp::MulAdd { sum, left, right, elements: [a, b] } => {
                format!("m{sum} += {a}(m{left}) * {b}(m{right})")
            }
        }
    }

    fn address(&self, address: &Address) -> String {
        let indirect = address.indirect.map_or(String::new(), |value| format!(" + {value}"));
        let name = &self.lowered.buffers[address.buffer].name;
        let count = address.packing.filter(|packing| packing.count > 1);
        let count = count.map_or(String::new(), |packing| format!(", {} wide", packing.count));
        format!("{name}[{}{indirect}{count}]", self.position(&address.position))
    }

    fn position(&self, position: &Position) -> String {
        let first = self.index(&(self.kernel.bases[position.base].clone() + position.offset));
        match &position.spread {
            Spread::Stride(0) => first,
            Spread::Stride(1) => format!("{first} + lane"),
            Spread::Stride(stride) => format!("{first} + {stride}*lane"),
            Spread::Listed(offsets) => format!("{first} + {offsets:?}"),
        }
    }

    fn index(&self, index: &Index) -> String {
        index.render(&|var| &self.kernel.names[var.0])
    }
}
