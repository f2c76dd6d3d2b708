//! Writes a block of scalar instructions, which is what one GPU thread runs.

use tunesmith_ir::loops::{Address, Block, Op, Value};
use tunesmith_ir::{DType, Scalar};

use super::syntax::{literal, value_type};
use super::{Writer, merge_accesses, tensor_cores};

const LANES: [&str; 4] = ["x", "y", "z", "w"];

impl Writer<'_> {
    /// Writes the block's live instructions, and returns the text that names each value.
    pub(super) fn thread_block(&mut self, block: &Block, live: &[bool]) -> Vec<String> {
        let vectors = merge_accesses::vectors(self.kernel, block, live);
        let mut names: Vec<_> = (0..block.insts.len()).map(|at| format!("v{at}")).collect();
        for (at, inst) in block.insts.iter().enumerate().filter(|&(at, _)| live[at]) {
            let (kind, name) = (value_type(inst.dtype), |value: Value| names[value.0].clone());
            let lanes = vectors.get(&at).map_or(std::slice::from_ref(&at), Vec::as_slice);
            // A vector is loaded for its first use, and stored once all its lanes are known.
            let emitted_at =
                if inst.op.is_effect() { lanes.iter().max() } else { lanes.iter().min() };
            if emitted_at != Some(&at) {
                continue;
            }
            let when = |mask: Option<Value>| {
                mask.map_or(String::new(), |mask| format!("if ({}) ", name(mask)))
            };
            let access = |address: &Address| self.access(address, inst.dtype, lanes.len(), &name);
            let vector = |lanes: &[String]| match lanes {
                [only] => only.clone(),
                _ => self.dialect.vector(&vector_type(inst.dtype, lanes.len()), lanes),
            };
            let line = match &block.insts[lanes[0]].op {
                Op::Const(value) => {
                    names[at] = literal(*value);
                    continue;
                }
                // A masked load already gives zero, so this select is redundant.
                &Op::Select(mask, loaded, fill)
                    if matches!(block.insts[loaded.0].op, Op::Load(_, under) if under == Some(mask))
                        && matches!(block.insts[fill.0].op, Op::Const(zero) if zero.bits() == 0) =>
                {
                    names[at] = name(loaded);
                    continue;
                }
                Op::Load(address, mask) => {
                    let zero = vector(&vec![literal(Scalar::from_int(inst.dtype, 0)); lanes.len()]);
                    let loaded = self.widened(address, access(address));
                    let value = match mask {
                        Some(mask) => format!("{} ? {loaded} : {zero}", name(*mask)),
                        None => loaded,
                    };
                    let kind = if lanes.len() > 1 {
                        vector_type(inst.dtype, lanes.len())
                    } else {
                        kind.into()
                    };
                    for (&member, lane) in lanes.iter().zip(LANES).filter(|_| lanes.len() > 1) {
                        names[member] = format!("v{at}.{lane}");
                    }
                    format!("const {kind} v{at} = {value};")
                }
                Op::Store(address, _, mask) => {
                    let stored = lanes.iter().filter_map(|&member| match block.insts[member].op {
                        Op::Store(_, value, _) => Some(name(value)),
                        _ => None,
                    });
                    format!(
                        "{}{} = {};",
                        when(*mask),
                        access(address),
                        self.narrowed(address, vector(&stored.collect::<Vec<_>>()))
                    )
                }
                Op::Copy { to, from, exists, inside } => {
                    let (bytes, inside) = (4 * lanes.len(), inside.map_or("1".into(), name));
                    format!(
                        "{}copy{bytes}(&{}, &{}, {inside});",
                        when(*exists),
                        access(to),
                        access(from)
                    )
                }
                Op::Index(position) => {
                    format!("const {kind} v{at} = {};", self.position(position, 0))
                }
                Op::Take(number) => format!("const {kind} v{at} = {};", self.accumulator(*number)),
                Op::Set(number, value) => {
                    format!("{} = {};", self.accumulator(*number), name(*value))
                }
                Op::WarpProduct(product) => {
                    tensor_cores::statement(product, |sum| self.accumulator(sum), name)
                }
                Op::Flag(value) => format!("flagged |= {};", name(*value)),
                Op::Fail(value) => format!("{}*failed = 1;", when(Some(*value))),
                _ => format!("const {kind} v{at} = {};", self.arithmetic(block, inst, &name)),
            };
            self.line(line);
        }
        names
    }

    fn access(
        &self,
        address: &Address,
        dtype: DType,
        lanes: usize,
        name: &dyn Fn(Value) -> String,
    ) -> String {
        let indirect =
            address.indirect.map_or(String::new(), |value| format!(" + {}", name(value)));
        let (buffer, at) = (&self.buffers[address.buffer], self.position(&address.position, 0));
        let address_space = self.dialect.address_space(self.lowered.buffers[address.buffer].kind);
        match lanes {
            1 => format!("{buffer}[{at}{indirect}]"),
            _ => format!("*({address_space}{} *)&{buffer}[{at}]", vector_type(dtype, lanes)),
        }
    }
}

fn vector_type(dtype: DType, lanes: usize) -> String {
    format!("{}{lanes}", if dtype == DType::F32 { "float" } else { "int" })
}
