//! The dialect for CUDA C++, as NVRTC compiles it.

use tunesmith_ir::loops::{BufferKind, Launch, Sync};
use tunesmith_ir::{DType, Gpu};

use super::dialect::{Dialect, KernelBuffer};

pub struct CudaDialect(pub Gpu);

const PRELUDE: &str = "\
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
typedef unsigned char u8; typedef bool flag;
#define as_f32 __uint_as_float
#define as_u32 __float_as_uint
#define as_f64(x) __longlong_as_double((i64)(x))
#define as_u64(x) ((u64)__double_as_longlong(x))
extern __shared__ float4 shared[];
";

/// Asynchronous copies into shared memory. A copy that reads 0 bytes fills its target with zeros.
/// Only a 16-byte copy may bypass the L1 cache.
const COPIES: &str = r#"#define COPY(bytes, cache) \
  __device__ inline void copy##bytes(void *to, const void *from, bool inside) { \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ", %2;" \
      :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"(inside ? bytes : 0) : "memory"); }
COPY(4, "ca") COPY(8, "ca") COPY(16, "cg")
"#;

/// Programmatic dependent launch: waits for the previous kernel, and lets the next be set up early.
const EARLY_START: &str =
    r#"asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");"#;

impl Dialect for CudaDialect {
    fn prelude(&self, _: i64) -> String {
        [PRELUDE, if self.0.has_async_copy() { COPIES } else { "" }].concat()
    }

    fn open(&self, launch: &Launch, buffers: &[KernelBuffer]) -> Vec<String> {
        let (mut parameters, mut lines) = (Vec::new(), Vec::new());
        for &KernelBuffer { name, element, kind, is_written, is_constant, .. } in buffers {
            match kind {
                BufferKind::Local(start) => {
                    lines.push(format!(
                        "{element} *{name} = ({element} *)(shared + {});",
                        start / 16
                    ));
                }
                // The compiler may move a load from `const __restrict__` memory above the wait, so
                // with an early start only true constants are declared that way.
                _ if is_written || (self.0.starts_early() && !is_constant) => {
                    parameters.push(format!("{element} *{name}"));
                }
                _ => parameters.push(format!("const {element} *__restrict__ {name}")),
            }
        }
        parameters.extend(launch.can_fail.then(|| "i32 *failed".into()));
        lines.push("const u32 item = blockIdx.x, thread = threadIdx.x;".into());
        lines.extend(self.0.starts_early().then(|| EARLY_START.into()));
        let head = [
            format!("extern \"C\" __global__ void __launch_bounds__({}, 1)", launch.threads),
            format!("{}({}) {{", launch.name, parameters.join(", ")),
        ];
        head.into_iter().chain(lines).collect()
    }

    fn mul_add(&self, dtype: DType, a: &str, b: &str, c: &str) -> String {
        format!("fma{}({a}, {b}, {c})", self.suffix(dtype))
    }

    fn unfused_product(&self, dtype: DType, a: &str, b: &str) -> String {
        format!("__{}mul_rn({a}, {b})", if dtype == DType::F32 { 'f' } else { 'd' })
    }

    fn function_qualifier(&self) -> &'static str {
        "__device__ inline"
    }

    fn vector(&self, kind: &str, lanes: &[String]) -> String {
        format!("make_{kind}({})", lanes.join(", "))
    }

    fn no_unroll_pragma(&self) -> Option<&'static str> {
        Some("#pragma unroll 1")
    }

    fn sync(&self, sync: Sync) -> Option<String> {
        let ptx = |text: &str| format!("asm volatile(\"cp.async.{text};\" ::: \"memory\");");
        Some(match sync {
            Sync::Barrier => "__syncthreads();".into(),
            Sync::Commit => ptx("commit_group"),
            Sync::Await(left) => ptx(&format!("wait_group {left}")),
        })
    }
}
