//! The `f32` elements of a tensor, which may lie in a block of memory that holds other tensors too.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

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
    Deferred(Arc<dyn FloatSource>),
}

/// Holds elements in a form of its own, and puts them in row-major order only when asked.
pub trait FloatSource: Any + Send + Sync + RefUnwindSafe {
    /// The number of elements.
    fn count(&self) -> usize;
    fn elements(&self) -> &[f32];
    fn into_elements(self: Arc<Self>) -> Vec<f32>;
}

impl Floats {
    pub fn deferred(source: impl FloatSource) -> Self {
        Self(FloatStorage::Deferred(Arc::new(source)))
    }

    /// The source of deferred elements.
    pub fn source(&self) -> Option<&Arc<dyn FloatSource>> {
        if let FloatStorage::Deferred(source) = &self.0 { Some(source) } else { None }
    }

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
        self.0 = FloatStorage::Owned(
            match std::mem::replace(&mut self.0, FloatStorage::Owned(Vec::new())) {
                FloatStorage::Owned(values) => values,
                FloatStorage::Shared(bytes) => bytemuck::cast_slice(&bytes).to_vec(),
                FloatStorage::Deferred(source) => source.into_elements(),
            },
        );
        match &mut self.0 {
            FloatStorage::Owned(values) => values,
            _ => unreachable!("the elements have just been taken"),
        }
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            FloatStorage::Owned(values) => values,
            FloatStorage::Shared(bytes) => bytemuck::cast_slice(bytes),
            FloatStorage::Deferred(source) => source.elements(),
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
