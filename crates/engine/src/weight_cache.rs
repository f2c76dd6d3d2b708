//! The weights that a session's plans have computed and packed, for later plans to share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tunesmith_compile::{Identity, derived_identity, lock};
use tunesmith_ir::Tensor;
use tunesmith_runtime::{Memory, Place};
use twox_hash::XxHash3_128;

/// Hashing a weight up to this size costs next to nothing.
const SMALL_BYTES: usize = 16 << 10;

/// The cache holds only weak pointers, so a block of weights is freed with the last plan that uses
/// it.
#[derive(Default)]
pub struct WeightCache {
    /// Whether it serves a single plan, whose weights need not be recognized again.
    is_used_once: bool,
    /// The block that holds each constant, and its offset there.
    places: Mutex<HashMap<Identity, (Weak<Memory>, usize)>>,
}

impl WeightCache {
    pub fn for_one_plan() -> Self {
        Self { is_used_once: true, ..Self::default() }
    }

    /// An import may make a weight anew, so only its contents identify it from plan to plan.
    pub fn identify(&self, weight: &Tensor) -> Identity {
        match weight.bytes() {
            bytes if self.is_used_once && bytes.len() > SMALL_BYTES => {
                derived_identity("", [bytes.as_ptr().addr() as Identity, bytes.len() as Identity])
            }
            bytes => XxHash3_128::oneshot(bytes),
        }
    }

    pub fn find(&self, identity: Identity) -> Option<Place> {
        let places = lock(&self.places);
        let (memory, offset) = places.get(&identity)?;
        Some(Place::Constant(memory.upgrade()?, *offset))
    }

    /// Records where constants lie in a block.
    pub fn put(&self, memory: &Arc<Memory>, offsets: impl IntoIterator<Item = (Identity, usize)>) {
        let mut places = lock(&self.places);
        places.retain(|_, (block, _)| block.strong_count() > 0);
        places.extend(
            offsets
                .into_iter()
                .map(|(identity, offset)| (identity, (Arc::downgrade(memory), offset))),
        );
    }
}
