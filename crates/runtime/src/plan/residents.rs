//! Bounds the device memory that plans hold. A plan that is evicted gives its memory back, and sets it
//! up again on its next run.

use std::sync::{Arc, Mutex, Weak};

use super::Plan;
use super::gpu_plan::GpuPlan;
use crate::device::{Device, Result, lock};

/// Besides the plan that is running, plans keep at most one part in this many of a device's memory.
const IDLE_SHARE: usize = 4;

/// A plan's state on its device. It is empty until the plan first runs, and after an eviction.
pub(super) type Slot = Mutex<Option<GpuPlan>>;

struct Resident {
    slot: Weak<Slot>,
    device: &'static Device,
    bytes: usize,
}

/// The plans that hold memory on any device, the least recently used first.
static RESIDENTS: Mutex<Vec<Resident>> = Mutex::new(Vec::new());

/// Runs `work` on the plan's state, which is set up first if need be.
pub(super) fn with_state<T>(
    plan: &Plan,
    slot: &Arc<Slot>,
    work: impl FnOnce(&mut GpuPlan) -> T,
) -> Result<T> {
    let mut state = lock(slot);
    if let Some(state) = &mut *state {
        let mut residents = lock(&RESIDENTS);
        let own = residents.iter().rposition(|it| it.slot.as_ptr() == Arc::as_ptr(slot));
        own.into_iter().for_each(|own| residents[own..].rotate_left(1));
        drop(residents);
        return Ok(work(state));
    }
    let device = plan.device()?;
    let new = GpuPlan::new(plan).or_else(|_| {
        evict(device, 0);
        GpuPlan::new(plan)
    })?;
    // This comes second, since the plans that go may have uploaded weights that the new one shares.
    evict(device, device.driver.memory_bytes()? / IDLE_SHARE);
    lock(&RESIDENTS).push(Resident { slot: Arc::downgrade(slot), device, bytes: new.bytes() });
    Ok(work(state.insert(new)))
}

/// Evicts a device's least recently used plans until the others hold at most `limit` bytes. A plan
/// that is running stays.
fn evict(device: &Device, limit: usize) {
    let mut residents = lock(&RESIDENTS);
    residents.retain(|resident| resident.slot.strong_count() > 0);
    let is_here = |resident: &Resident| std::ptr::eq(resident.device, device);
    let mut held: usize = residents.iter().filter(|it| is_here(it)).map(|it| it.bytes).sum();
    residents.retain(|resident| {
        let slot = resident.slot.upgrade().filter(|_| is_here(resident) && held > limit);
        let is_evicted = slot.is_some_and(|slot| slot.try_lock().map(|mut it| *it = None).is_ok());
        held -= if is_evicted { resident.bytes } else { 0 };
        !is_evicted
    });
}
