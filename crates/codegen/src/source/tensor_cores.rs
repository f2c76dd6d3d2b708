//! Products on tensor cores, as PTX's `mma` instructions.
//!
//! A thread passes its terms in the order in which it has them. That is not the order in which PTX
//! numbers them, but both operands have the same one, so the sums do not change.

use tunesmith_ir::loops::{Value, WarpProduct};
use tunesmith_ir::{Gpu, WarpDot};

const SM_75: &str = r#"__device__ inline u32 pack_f16(float a, float b) { u32 w; asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}" : "=r"(w) : "f"(a), "f"(b)); return w; }
#define MMA(name, type, sum, form) \
  __device__ inline void mma_##name(type &c0, type &c1, type &c2, type &c3, u32 a0, u32 a1, u32 b0) { \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : sum(c0), sum(c1), sum(c2), sum(c3) : "r"(a0), "r"(a1), "r"(b0)); }
MMA(f16, float, "+f", "m16n8k8.row.col.f32.f16.f16.f32")
"#;

const SM_80: &str = r#"__device__ inline u32 pack_f16(float a, float b) { u32 w; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(w) : "f"(a), "f"(b)); return w; }
__device__ inline u32 pack_tf32(float a) { u32 w; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(w) : "f"(a)); return w; }
#define pack_bf16(a, b) __byte_perm(as_u32(a), as_u32(b), 0x7632)
#define pack_bytes(a, b, c, d) __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410)
#define MMA(name, type, sum, form) \
  __device__ inline void mma_##name(type &c0, type &c1, type &c2, type &c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) { \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(c0), sum(c1), sum(c2), sum(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); }
MMA(f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA(bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
MMA(s8_s8, i32, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
MMA(s8_u8, i32, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
MMA(u8_s8, i32, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
MMA(u8_u8, i32, "+r", "m16n8k32.row.col.s32.u8.u8.s32")
"#;

/// The functions that [`statement`] calls.
pub fn definitions(gpu: Gpu) -> &'static str {
    if gpu.has_bf16_and_tf32() { SM_80 } else { SM_75 }
}

pub fn statement(
    WarpProduct { kind, sums, fragments }: &WarpProduct,
    accumulator: impl Fn(usize) -> String,
    name: impl Fn(Value) -> String,
) -> String {
    let (packing, instruction) = match kind {
        WarpDot::F16 => ("f16", "f16".into()),
        WarpDot::Bf16 => ("bf16", "bf16".into()),
        WarpDot::Tf32 => ("tf32", "tf32".into()),
        WarpDot::Bytes(signs) => ("bytes", signs.map(|it| if it { "s8" } else { "u8" }).join("_")),
    };
    let word = |values: &[Value]| {
        format!("pack_{packing}({})", Vec::from_iter(values.iter().copied().map(&name)).join(", "))
    };
    let [first, second, column] =
        fragments.each_ref().map(|values| values.chunks(kind.per_word() as usize).map(word));
    // The left operand's registers take turns between the two rows.
    let rows = first.zip(second).flat_map(<[String; 2]>::from);
    let arguments = Vec::from_iter(sums.map(accumulator).into_iter().chain(rows).chain(column));
    format!("mma_{instruction}({});", arguments.join(", "))
}
