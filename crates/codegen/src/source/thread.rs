//! A block of scalar instructions, as one of a GPU's threads runs it.

use tunesmith_ir::loops::{Address, Block, Op, Value};
use tunesmith_ir::{DType, Scalar};

use super::syntax::{literal, value_type};
use super::{Writer, merge_accesses};

const LANES: [&str; 4] = ["x", "y", "z", "w"];

impl Writer<'_> {
    /// Gives the text of each value.
    pub(super) fn thread_block(&mut self, block: &Block, live: &[bool]) -> Vec<String> {
        let vectors = merge_accesses::vectors(self.kernel, block, live);
        let mut names: Vec<_> = (0..block.insts.len()).map(|at| format!("v{at}")).collect();
        for (at, inst) in block.insts.iter().enumerate().filter(|own| live[own.0]) {
            let (kind, name) = (value_type(inst.dtype), |value: Value| names[value.0].clone());
            let lanes = vectors.get(&at).map_or(std::slice::from_ref(&at), Vec::as_slice);
            // A vector is loaded for its first use, and stored once all its lanes are known.
            let turn = if inst.op.is_effect() { lanes.iter().max() } else { lanes.iter().min() };
            if turn != Some(&at) {
                continue;
            }
            let when = |mask: Option<Value>| {
                mask.map_or(String::new(), |mask| format!("if ({}) ", name(mask)))
            };
            let place = |address: &Address| self.place(address, inst.dtype, lanes.len(), &name);
            let vector = |lanes: &[String]| match lanes {
                [only] => only.clone(),
                _ => self.dialect.vector(&vector_type(inst.dtype, lanes.len()), lanes),
            };
            let line = match &block.insts[lanes[0]].op {
                Op::Const(value) => {
                    names[at] = literal(*value);
                    continue;
                }
                // A masked load gives zero here.
                &Op::Select(mask, loaded, fill)
                    if matches!(block.insts[loaded.0].op, Op::Load(_, own) if own == Some(mask))
                        && matches!(block.insts[fill.0].op, Op::Const(zero) if zero.bits() == 0) =>
                {
                    names[at] = name(loaded);
                    continue;
                }
                Op::Load(address, mask) => {
                    let zero = vector(&vec![literal(Scalar::from_int(inst.dtype, 0)); lanes.len()]);
                    let value = mask.map_or(place(address), |mask| {
                        format!("{} ? {} : {zero}", name(mask), place(address))
                    });
                    let kind = if lanes.len() > 1 {
                        vector_type(inst.dtype, lanes.len())
                    } else {
                        kind.into()
                    };
                    for (&own, lane) in lanes.iter().zip(LANES).filter(|_| lanes.len() > 1) {
                        names[own] = format!("v{at}.{lane}");
                    }
                    format!("const {kind} v{at} = {value};")
                }
                Op::Store(address, _, mask) => {
                    let stored = lanes.iter().filter_map(|&own| match block.insts[own].op {
                        Op::Store(_, value, _) => Some(name(value)),
                        _ => None,
                    });
                    format!(
                        "{}{} = {};",
                        when(*mask),
                        place(address),
                        vector(&stored.collect::<Vec<_>>())
                    )
                }
                Op::Copy { to, from, exists, inside } => {
                    let (bytes, inside) = (4 * lanes.len(), inside.map_or("1".into(), name));
                    format!(
                        "{}copy{bytes}(&{}, &{}, {inside});",
                        when(*exists),
                        place(to),
                        place(from)
                    )
                }
                Op::Index(position) => {
                    format!("const {kind} v{at} = {};", self.position(position, 0))
                }
                Op::Take(number) => format!("const {kind} v{at} = {};", self.accumulator(*number)),
                Op::Set(number, value) => {
                    format!("{} = {};", self.accumulator(*number), name(*value))
                }
                Op::Fail(value) => format!("{}*failed = 1;", when(Some(*value))),
                _ => format!("const {kind} v{at} = {};", self.arithmetic(block, inst, &name)),
            };
            self.line(line);
        }
        names
    }

    fn place(
        &self,
        address: &Address,
        dtype: DType,
        lanes: usize,
        name: &dyn Fn(Value) -> String,
    ) -> String {
        let indirect =
            address.indirect.map_or(String::new(), |value| format!(" + {}", name(value)));
        let (buffer, at) = (&self.buffers[address.buffer], self.position(&address.position, 0));
        let space = self.dialect.space(self.lowered.buffers[address.buffer].kind);
        match lanes {
            1 => format!("{buffer}[{at}{indirect}]"),
            _ => format!("*({space}{} *)&{buffer}[{at}]", vector_type(dtype, lanes)),
        }
    }
}

fn vector_type(dtype: DType, lanes: usize) -> String {
    format!("{}{lanes}", if dtype == DType::F32 { "float" } else { "int" })
}
