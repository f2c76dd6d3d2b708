//! The weights that a session's plans have computed and packed, for later plans to share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tunesmith_compile::{Identity, lock};
use tunesmith_ir::Tensor;
use tunesmith_runtime::{Memory, Place};
use twox_hash::XxHash3_128;

/// A weight up to this size is identified by its contents, since each import may create it anew. A
/// larger one is identified by its address.
const SMALL_BYTES: usize = 16 << 10;

/// The cache holds only weak pointers, so a block of weights is freed with the last plan that uses
/// it.
#[derive(Default)]
pub struct WeightCache(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// The large weights' identities, by address. The weak pointer keeps the address from being
    /// reused.
    weights: HashMap<usize, (Weak<Tensor>, Identity)>,
    /// A counter that gives large weights their identities.
    last_identity: Identity,
    /// The block that holds each constant, and its offset there.
    places: HashMap<Identity, (Weak<Memory>, usize)>,
}

impl WeightCache {
    pub fn identify(&self, weight: &Arc<Tensor>) -> Identity {
        if weight.bytes().len() <= SMALL_BYTES {
            return XxHash3_128::oneshot(weight.bytes());
        }
        let Tables { weights, last_identity, .. } = &mut *lock(&self.0);
        *last_identity += 1;
        weights
            .entry(Arc::as_ptr(weight).addr())
            .or_insert((Arc::downgrade(weight), *last_identity))
            .1
    }

    pub fn find(&self, identity: Identity) -> Option<Place> {
        let contents = lock(&self.0);
        let (memory, offset) = contents.places.get(&identity)?;
        Some(Place::Constant(memory.upgrade()?, *offset))
    }

    /// Records where constants lie in a block.
    pub fn put(&self, memory: &Arc<Memory>, offsets: impl IntoIterator<Item = (Identity, usize)>) {
        let Tables { weights, places, .. } = &mut *lock(&self.0);
        weights.retain(|_, (weight, _)| weight.strong_count() > 0);
        places.retain(|_, (block, _)| block.strong_count() > 0);
        places.extend(
            offsets
                .into_iter()
                .map(|(identity, offset)| (identity, (Arc::downgrade(memory), offset))),
        );
    }
}
