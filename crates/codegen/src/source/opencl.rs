//! The dialect for OpenCL C 1.2.

use tunesmith_ir::DType;
use tunesmith_ir::loops::{BufferKind, Launch, Sync};

use super::dialect::{Dialect, KernelBuffer};

pub struct OpenClDialect;

/// The driver defines `ROUGH_DIVISION` for a device that cannot round divisions and square roots
/// correctly. One step of Newton's method then makes a result exact if the type can hold it.
const PRELUDE: &str = "\
typedef int i32; typedef uint u32; typedef long i64; typedef ulong u64;
typedef uchar u8; typedef bool flag;
#define as_f32 as_float
#define as_u32 as_uint
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define as_f64 as_double
#define as_u64 as_ulong
#endif
#ifdef ROUGH_DIVISION
static inline float refine(float x, float step) { return isfinite(step) && step != 0 ? x + step : x; }
static inline float divide(float a, float b) { float q = a / b; return refine(q, fma(-q, b, a) / b); }
static inline float root(float a) { float r = sqrt(a); return refine(r, fma(-r, r, a) / (r + r)); }
#else
#define divide(a, b) ((a) / (b))
#define root sqrt
#endif
";

impl Dialect for OpenClDialect {
    fn prelude(&self, _: i64) -> String {
        PRELUDE.into()
    }

    /// Each buffer is passed as an allocation and an offset, since an OpenCL argument cannot point
    /// into the middle of an allocation.
    fn open(&self, launch: &Launch, buffers: &[KernelBuffer]) -> Vec<String> {
        let (mut parameters, mut lines) = (Vec::new(), Vec::new());
        if launch.shared_bytes > 0 {
            lines.push(format!("__local float4 shared[{}];", launch.shared_bytes.div_ceil(16)));
        }
        let mut pass = |name: &str, element: &str| {
            parameters.push(format!("__global char *{name}in, u64 {name}at"));
            format!(
                "__global {element} *restrict {name} = (__global {element} *)({name}in + {name}at);"
            )
        };
        for &KernelBuffer { name, element, kind, .. } in buffers {
            lines.push(match kind {
                BufferKind::Local(start) => {
                    format!(
                        "__local {element} *{name} = (__local {element} *)(shared + {});",
                        start / 16
                    )
                }
                _ => pass(name, element),
            });
        }
        lines.extend(launch.can_fail.then(|| pass("failed", "i32")));
        lines.push("const u32 item = get_group_id(0), thread = get_local_id(0);".into());
        let head = [
            format!("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", launch.threads),
            format!("void {}({}) {{", launch.name, parameters.join(", ")),
        ];
        head.into_iter().chain(lines).collect()
    }

    fn suffix(&self, _: DType) -> &'static str {
        ""
    }

    fn quotient(&self, a: &str, b: &str) -> String {
        format!("divide({a}, {b})")
    }

    fn root(&self, a: &str) -> String {
        format!("root({a})")
    }

    fn address_space(&self, kind: BufferKind) -> &'static str {
        if kind.is_passed() { "__global " } else { "__local " }
    }

    fn vector(&self, kind: &str, lanes: &[String]) -> String {
        format!("({kind})({})", lanes.join(", "))
    }

    fn sync(&self, sync: Sync) -> Option<String> {
        (sync == Sync::Barrier).then(|| "barrier(CLK_LOCAL_MEM_FENCE);".into())
    }
}
