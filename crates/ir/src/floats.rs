//! The `f32` elements of a tensor, which may lie in a block of memory that holds other tensors too.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;

/// Reads as a slice. A model's weights share large blocks, which can have huge pages and so fill
/// several times faster than an allocation for each weight.
#[derive(Clone)]
pub struct Floats(FloatStorage);

#[derive(Clone)]
enum FloatStorage {
    Owned(Vec<f32>),
    /// Always aligned for `f32`, and a whole number of elements long.
    Shared(Bytes),
}

impl Floats {
    /// Uses the bytes where they are. `None` if they are misaligned or end within an element.
    pub fn shared(bytes: Bytes) -> Option<Self> {
        let is_valid = bytemuck::try_cast_slice::<u8, f32>(&bytes).is_ok();
        is_valid.then_some(Self(FloatStorage::Shared(bytes)))
    }

    /// Whether keeping these elements may keep other tensors' memory too.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, FloatStorage::Shared(_))
    }

    /// Copies the elements first if they are shared.
    pub fn to_mut(&mut self) -> &mut Vec<f32> {
        if self.is_shared() {
            *self = self.to_vec().into();
        }
        match &mut self.0 {
            FloatStorage::Owned(values) => values,
            FloatStorage::Shared(_) => unreachable!("shared elements have just been copied"),
        }
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            FloatStorage::Owned(values) => values,
            FloatStorage::Shared(bytes) => bytemuck::cast_slice(bytes),
        }
    }
}

impl From<Vec<f32>> for Floats {
    fn from(values: Vec<f32>) -> Self {
        Self(FloatStorage::Owned(values))
    }
}

impl From<Floats> for Vec<f32> {
    fn from(mut floats: Floats) -> Self {
        std::mem::take(floats.to_mut())
    }
}

impl FromIterator<f32> for Floats {
    fn from_iter<I: IntoIterator<Item = f32>>(values: I) -> Self {
        Vec::from_iter(values).into()
    }
}

impl PartialEq for Floats {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Floats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}
