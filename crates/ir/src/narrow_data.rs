//! The elements of a tensor of a narrow type, as they lie in memory.

use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub struct NarrowData {
    dtype: DType,
    /// Aligned to 32 bits, so that kernels may read it as words.
    bytes: Bytes,
}

/// Owns memory that is aligned to 32 bits.
struct Words(Vec<u32>);

impl AsRef<[u8]> for Words {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl NarrowData {
    /// Uses the bytes where they are, unless they are misaligned.
    pub fn new(dtype: DType, bytes: Bytes) -> Self {
        match bytes.as_ptr().cast::<u32>().is_aligned() {
            true => Self { dtype, bytes },
            false => Self::copied(dtype, &bytes),
        }
    }

    pub fn copied(dtype: DType, bytes: &[u8]) -> Self {
        Self::from_words(dtype, bytemuck::pod_collect_to_vec(bytes), bytes.len())
    }

    /// Takes the first `length` bytes of `words`.
    pub fn from_words(dtype: DType, words: Vec<u32>, length: usize) -> Self {
        Self { dtype, bytes: Bytes::from_owner(Words(words)).slice(..length) }
    }

    /// Stores numbers. A float is rounded to the type, and an integer keeps its low bits.
    pub fn encode(dtype: DType, numbers: impl Iterator<Item = f64>) -> Self {
        let mut bytes = Vec::new();
        for (position, number) in numbers.enumerate() {
            match (dtype, number as i64) {
                (DType::F16, _) => bytes.extend(f16::from_f64(number).to_ne_bytes()),
                (DType::Bf16, _) => bytes.extend(bf16::from_f64(number).to_ne_bytes()),
                (DType::I16, whole) => bytes.extend((whole as i16).to_ne_bytes()),
                (DType::U4 | DType::I4, whole) if position % 2 == 1 => {
                    bytes[position / 2] |= (whole as u8) << 4;
                }
                (DType::U4 | DType::I4, whole) => bytes.push(whole as u8 & 15),
                (_, whole) => bytes.push(whole as u8),
            }
        }
        Self::new(dtype, bytes.into())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same bytes as elements of another narrow type.
    pub fn viewed_as(&self, dtype: DType) -> Self {
        Self { dtype, bytes: self.bytes.clone() }
    }

    /// The element at a position, widened.
    pub fn get(&self, position: usize) -> Scalar {
        let pair = || [self.bytes[2 * position], self.bytes[2 * position + 1]];
        let wrapped = |byte: u8| Scalar::from_int(self.dtype, self.dtype.wrap(byte.into()));
        match self.dtype {
            DType::F16 => Scalar::F32(f16::from_ne_bytes(pair()).into()),
            DType::Bf16 => Scalar::F32(bf16::from_ne_bytes(pair()).into()),
            DType::I16 => Scalar::I32(i16::from_ne_bytes(pair()).into()),
            DType::U4 | DType::I4 => wrapped(self.bytes[position / 2] >> (position % 2 * 4)),
            _ => wrapped(self.bytes[position]),
        }
    }
}
