//! The dialect for C, with the vector extensions of GCC and Clang.

use tunesmith_ir::loops::{BufferKind, Launch};

use super::dialect::{Dialect, KernelBuffer};

pub struct CDialect;

const PRELUDE: &str = "\
#include <math.h>
#include <stdint.h>
typedef int32_t i32; typedef uint32_t u32; typedef int64_t i64; typedef uint64_t u64;
typedef uint8_t u8; typedef _Bool flag;
typedef float f32v __attribute__((vector_size(4 * LANES)));
typedef i32 i32v __attribute__((vector_size(4 * LANES)));
typedef double f64v __attribute__((vector_size(8 * LANES)));
typedef i64 i64v __attribute__((vector_size(8 * LANES)));
typedef f64v f64v_anywhere __attribute__((aligned(8), may_alias));
typedef f32v f32v_anywhere __attribute__((aligned(4), may_alias));
typedef i32v i32v_anywhere __attribute__((aligned(4), may_alias));
#ifdef _WIN32
#define KERNEL __attribute__((sysv_abi))
#else
#define KERNEL
#endif
#define as_f32(x) ((union { u32 from; float to; }){x}.to)
#define as_u32(x) ((union { float from; u32 to; }){x}.to)
#define as_f64(x) ((union { u64 from; double to; }){x}.to)
#define as_u64(x) ((union { double from; u64 to; }){x}.to)
#define ALL(type, x) ((x) - (type){0})
#define PICK(type, mask, a, b) (type)(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b)))
#define CONVERT __builtin_convertvector
#define EACH_LANE for (int l = 0; l < LANES; l++)
#define AT_LANE(...) ((const i64[]){__VA_ARGS__})[l]
";

impl Dialect for CDialect {
    fn prelude(&self, lanes: i64) -> String {
        format!("#define LANES {lanes}\n{PRELUDE}")
    }

    fn open(&self, launch: &Launch, buffers: &[KernelBuffer]) -> Vec<String> {
        let name = &launch.name;
        let mut lines = vec![format!(
            "KERNEL i32 {name}(void *const *buffers, char *scratch, i64 begin, i64 end) {{"
        )];
        for KernelBuffer { name, element, position, kind, scratch_offset, .. } in buffers {
            lines.push(match kind {
                BufferKind::Scratch => {
                    format!("{element} *restrict {name} = (void *)(scratch + {scratch_offset});")
                }
                _ => format!("{element} *restrict {name} = buffers[{position}];"),
            });
        }
        lines.extend(
            ["i32 failed = 0;", "for (i64 item = begin; item < end; item++) {"].map(String::from),
        );
        lines
    }

    fn close(&self) -> &'static [&'static str] {
        &["}", "return failed;", "}"]
    }

    fn has_exact_pow(&self) -> bool {
        true
    }

    fn vector(&self, kind: &str, lanes: &[String]) -> String {
        format!("({kind}){{{}}}", lanes.join(", "))
    }
}
