//! The definitions of operators. Each has a row in `table.rs`.

mod activation;
mod arguments;
mod attention;
mod block_quantized;
mod cumulative;
mod deprecated;
mod detection;
mod dropout;
mod einsum;
mod elementwise;
mod fourier;
mod gather;
mod generate;
mod grid;
mod host;
mod host_elementwise;
mod internal;
mod linear;
mod loss;
mod movement;
mod normalize;
mod pad;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod scatter;
mod selection;
mod signal;
mod slicing;
mod table;
mod terms;
mod transposed;
mod variadic;
mod window;

pub use self::activation::BY_NAME as ACTIVATIONS;
use self::table::INTERNAL_OPERATORS;
pub use self::table::{MICROSOFT_OPERATORS, OPERATORS};
pub use self::variadic::choose_part;
use crate::error::{Result, refuse};
use crate::op_call::{OpCall, OpOutput};
use crate::proto::{NodeProto, is_standard};

/// The longest list that is split or joined inside a graph, where each member costs a node or an
/// operand. Longer lists are split and joined between plans.
pub const MAX_LIST_MEMBERS: usize = 64;

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

/// The domain of the operators that only expansions use.
pub const INTERNAL: &str = "tunesmith";

/// The operators that take strings. They only move or compare them, so their numbers will do.
const ON_STRINGS: [&str; 21] = [
    "Cast",
    "CastLike",
    "Compress",
    "Concat",
    "Equal",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Reshape",
    "Search",
    "Shape",
    "Size",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
];

/// How an operator usually runs.
#[derive(Clone, Copy, PartialEq)]
pub enum OperatorForm {
    /// Index expressions, which are fused and tuned.
    Kernel,
    /// Rust code that runs on the host between two plans.
    HostRoutine,
    /// A host routine whose results differ on each call, so it is never evaluated ahead of time.
    Random,
    /// The importer resolves the operator, so nothing runs for it.
    Import,
}

/// A row of the table of operators. Only the test that writes the docs' table reads `limits`.
#[cfg_attr(not(test), expect(dead_code))]
pub struct Operator {
    pub name: &'static str,
    pub form: OperatorForm,
    pub limits: &'static str,
    /// Defines a node's outputs in terms of its inputs, with the semantics of `call.opset`.
    define: fn(&mut OpCall) -> Result<OpOutput>,
}

fn operator(node: &NodeProto) -> Option<&'static Operator> {
    let table = match node.domain.as_str() {
        MICROSOFT => MICROSOFT_OPERATORS,
        INTERNAL => INTERNAL_OPERATORS,
        domain => is_standard(domain).then_some(OPERATORS)?,
    };
    table.iter().find(|row| row.name == node.op_type)
}

pub fn apply(call: &mut OpCall) -> Result<OpOutput> {
    let Some(operator) = operator(call.node) else { refuse!("the operator is not supported") };
    if call.has_strings() && !ON_STRINGS.contains(&operator.name) {
        refuse!("it is not supported on strings");
    }
    (operator.define)(call)
}

pub fn is_supported(node: &NodeProto) -> bool {
    node.domain != INTERNAL && operator(node).is_some()
}

/// Whether all the results of the node's definition make up one list.
pub fn gives_list(node: &NodeProto) -> bool {
    node.op_type == "SplitToSequence"
}

pub fn is_random(node: &NodeProto) -> bool {
    let may_train =
        node.op_type == "Dropout" && node.input.get(2).is_some_and(|name| !name.is_empty());
    may_train || operator(node).is_some_and(|row| row.form == OperatorForm::Random)
}
