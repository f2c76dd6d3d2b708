//! Matrix registers as arrays in C, so that loops made for AMX also run on other processors.

use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, MatrixOp, Position};

pub const DECLARATION: &str = "u8 shapes[64]; \
    union { u8 u8[64]; int8_t i8[64]; uint16_t bf16[32]; u32 words[16]; float floats[16]; } m[8][16];";

/// `element` writes the first element at an address, and `number` the value of a position.
pub fn statement(
    op: &MatrixOp,
    element: impl Fn(&Address) -> String,
    number: impl Fn(&Position) -> String,
) -> String {
    let each_row = |register: u8| format!("for (i64 i = 0; i < shapes[48 + {register}]; i++)");
    let bytes = |register: u8| format!("shapes[16 + 2 * {register}]");
    let row = op.rows().map_or(String::new(), |rows| {
        format!("(u8 *)&{} + i * ({})", element(&rows.first), number(&rows.stride))
    });
    match *op {
        MatrixOp::Configure(ref shapes) => {
            format!("__builtin_memcpy(shapes, &{}, 64);", element(shapes))
        }
        MatrixOp::Zero(n) => format!("__builtin_memset(m[{n}], 0, sizeof m[{n}]);"),
        MatrixOp::Load(n, _) => {
            format!("{} __builtin_memcpy(&m[{n}][i], {row}, {});", each_row(n), bytes(n))
        }
        MatrixOp::Store(n, _) => {
            format!("{} __builtin_memcpy({row}, &m[{n}][i], {});", each_row(n), bytes(n))
        }
        MatrixOp::MulAdd { sum, left, right, elements: [a, b] } => {
            let (size, terms) = (a.bytes(), 4 / a.bytes());
            let factors = [
                format!("m[{left}][i].{a}[k]"),
                format!("m[{right}][k / {terms}].{b}[{terms} * j + k % {terms}]"),
            ];
            let (member, [x, y]) = match a {
                DType::Bf16 => {
                    let widened =
                        |bits| format!("(union {{ u32 u; float f; }}){{(u32){bits} << 16}}.f");
                    ("floats", factors.map(widened))
                }
                _ => ("words", factors),
            };
            format!(
                "{} for (int j = 0; j < {} / 4; j++) for (int k = 0; k < {} / {size}; k++) \
                 m[{sum}][i].{member}[j] += {x} * {y};",
                each_row(sum),
                bytes(sum),
                bytes(left),
            )
        }
    }
}
