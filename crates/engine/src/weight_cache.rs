//! The weights that a session's plans have computed and packed, for later plans to share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tunesmith_compile::{Identity, lock};
use tunesmith_ir::Tensor;
use tunesmith_runtime::{Memory, Place};
use twox_hash::XxHash3_128;

/// A weight up to this size is known by its contents, since each import may make it anew.
const SMALL_BYTES: usize = 16 << 10;

/// It keeps nothing alive: a block of weights goes when the last plan that uses it does.
#[derive(Default)]
pub struct WeightCache(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// By address, which the weak pointer keeps from being used again.
    weights: HashMap<usize, (Weak<Tensor>, Identity)>,
    numbered: Identity,
    places: HashMap<Identity, (Weak<Memory>, usize)>,
}

impl WeightCache {
    pub fn identify(&self, weight: &Arc<Tensor>) -> Identity {
        if weight.bytes().len() <= SMALL_BYTES {
            return XxHash3_128::oneshot(weight.bytes());
        }
        let Contents { weights, numbered, .. } = &mut *lock(&self.0);
        *numbered += 1;
        weights.entry(Arc::as_ptr(weight).addr()).or_insert((Arc::downgrade(weight), *numbered)).1
    }

    pub fn find(&self, identity: Identity) -> Option<Place> {
        let contents = lock(&self.0);
        let (memory, offset) = contents.places.get(&identity)?;
        Some(Place::Constant(memory.upgrade()?, *offset))
    }

    /// Records where constants lie in a block.
    pub fn put(&self, memory: &Arc<Memory>, offsets: impl IntoIterator<Item = (Identity, usize)>) {
        let Contents { weights, places, .. } = &mut *lock(&self.0);
        weights.retain(|_, own| own.0.strong_count() > 0);
        places.retain(|_, own| own.0.strong_count() > 0);
        places.extend(
            offsets.into_iter().map(|(own, offset)| (own, (Arc::downgrade(memory), offset))),
        );
    }
}
