//! Tests plans, with Rust functions standing in for generated kernels.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code, reason = "the kernels work on raw pointers")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::thread;

use tunesmith_runtime::step::{Cursor, Loop, Motion, Step, Trips};
use tunesmith_runtime::{
    Call, Code, Guard, Memory, Place, Plan, Pool, Port, Progress, RunError, Workspace,
};

const ITEMS: usize = 200;

type KernelFn = unsafe extern "sysv64" fn(*const *mut u8, *mut u8, i64, i64) -> i32;

/// `out[i] = a[i] + b[ITEMS - 1 - i]`, by way of the scratch block.
unsafe extern "sysv64" fn add_reversed(
    args: *const *mut u8,
    scratch: *mut u8,
    begin: i64,
    end: i64,
) -> i32 {
    // SAFETY: `plan` passes four places, the used ones of `ITEMS` bytes, and a byte of scratch.
    unsafe {
        let [a, unused, b, out] = *args.cast::<[*mut u8; 4]>();
        for i in begin as usize..end as usize {
            scratch.write_volatile(*a.add(i));
            *out.add(i) = scratch.read_volatile().wrapping_add(*b.add(ITEMS - 1 - i));
        }
        i32::from(!unused.is_null() || !scratch.addr().is_multiple_of(64))
    }
}

/// Fails if the first place holds a 255.
unsafe extern "sysv64" fn refuse_255(
    args: *const *mut u8,
    _: *mut u8,
    begin: i64,
    end: i64,
) -> i32 {
    // SAFETY: `plan` passes a place of `ITEMS` bytes.
    (begin..end).any(|i| unsafe { *(*args).add(i as usize) } == 255).into()
}

fn call(kernel: KernelFn, args: std::ops::Range<usize>) -> Call {
    // int3; mov rax, kernel; jmp rax
    let bytes = [&[0xcc, 0x48, 0xb8][..], &(kernel as usize).to_le_bytes(), &[0xff, 0xe0]].concat();
    Call {
        code: Arc::new(Code::load(&bytes).unwrap()),
        entry: 1,
        args,
        work: ITEMS as i64,
        rounds: 1,
    }
}

/// `t = x + 3`, in the arena; then a check of `x`; then `y[i] = x[i] + t[ITEMS - 1 - i]`.
fn plan() -> Plan {
    let mut threes = Memory::zeroed(8 + ITEMS).unwrap();
    threes.as_mut_slice()[8..].fill(3);
    let (x, t, threes) = (Place::Input(0), Place::Arena(64), Place::Constant(Arc::new(threes), 8));
    let places =
        [[x.clone(), Place::Unused, threes, t.clone()], [x, Place::Unused, t, Place::Output(0)]];
    let calls = vec![call(add_reversed, 0..4), call(refuse_255, 0..4), call(add_reversed, 4..8)];
    let ports = vec![Port { bytes: ITEMS, align: 4 }];
    // SAFETY: every place has `ITEMS` bytes, and item `i` writes byte `i` of one that none reads.
    unsafe { Plan::new(calls, places.concat(), ports.clone(), ports, 64 + ITEMS, 1) }
}

fn buffer() -> Memory {
    Memory::zeroed(ITEMS).unwrap()
}

fn run_and_check(plan: &Plan, pool: &Pool, workspace: &mut Workspace, seed: usize) {
    let (mut x, mut y) = (buffer(), buffer());
    let value = |i: usize| ((i * i + seed) % 101) as u8;
    x.as_mut_slice().copy_from_slice(&(0..ITEMS).map(value).collect::<Vec<_>>());
    plan.run(pool, workspace, &[x.as_slice()], &mut [y.as_mut_slice()]).unwrap();
    let expected: Vec<_> = (0..ITEMS).map(|i| value(i) + value(ITEMS - 1 - i) + 3).collect();
    assert_eq!(y.as_slice(), expected);
}

#[test]
fn calls_see_their_places_and_the_results_of_earlier_calls() {
    let plan = plan();
    for pool in [1, 2, 5].map(|threads| Pool::new(threads).unwrap()) {
        let guarded = [Guard::Before, Guard::After].map(|g| Workspace::guarded(&plan, &pool, g));
        for workspace in guarded.into_iter().chain([Workspace::new(&plan, &pool)]) {
            let mut workspace = workspace.unwrap();
            (0..100).for_each(|seed| run_and_check(&plan, &pool, &mut workspace, seed));
        }
    }
}

#[test]
fn several_callers_share_a_plan_and_a_pool() {
    let (plan, pool) = (&plan(), &Pool::new(2).unwrap());
    thread::scope(|scope| {
        for caller in 0..4 {
            let mut workspace = Workspace::new(plan, pool).unwrap();
            scope.spawn(move || {
                (0..300).for_each(|run| run_and_check(plan, pool, &mut workspace, run + caller));
            });
        }
    });
}

#[test]
fn a_failing_call_is_named_and_ends_only_that_run() {
    let (plan, pool, mut x, mut y) = (plan(), Pool::new(2).unwrap(), buffer(), buffer());
    let mut workspace = Workspace::new(&plan, &pool).unwrap();
    x.as_mut_slice()[ITEMS - 1] = 255;
    let result = plan.run(&pool, &mut workspace, &[x.as_slice()], &mut [y.as_mut_slice()]);
    assert_eq!(result, Err(RunError::Lookup { call: 1 }));
    assert_eq!(y.as_slice(), [0; ITEMS]);
    run_and_check(&plan, &pool, &mut workspace, 0);
}

#[test]
fn unfit_buffers_and_workspaces_are_refused() {
    let (plan, pool) = (plan(), Pool::new(1).unwrap());
    let mut workspace = Workspace::new(&plan, &pool).unwrap();
    let [x, mut y] = [(); 2].map(|()| Memory::zeroed(ITEMS + 2).unwrap());
    let (long_x, long_y) = (x.as_slice(), y.as_mut_slice());
    let x = &long_x[..ITEMS];
    let mut refusal = |pool, inputs: &[&[u8]], outputs: &mut [&mut [u8]]| {
        plan.run(pool, &mut workspace, inputs, outputs).unwrap_err().to_string()
    };
    assert_eq!(refusal(&pool, &[x, x], &mut []), "the number of inputs is 2, but should be 1");
    assert_eq!(refusal(&pool, &[x], &mut []), "the number of outputs is 0, but should be 1");
    assert_eq!(refusal(&pool, &[&x[1..]], &mut []), "input 0 has 199 bytes, but should have 200");
    assert_eq!(refusal(&pool, &[x], &mut [long_y]), "output 0 has 202 bytes, but should have 200");
    assert_eq!(refusal(&pool, &[&long_x[2..]], &mut []), "input 0 is not aligned to 4 bytes");
    assert_eq!(refusal(&pool, &[x], &mut [&mut long_y[2..]]), "output 0 is not aligned to 4 bytes");
    let wider = Pool::new(2).unwrap();
    assert_eq!(refusal(&wider, &[x], &mut [&mut long_y[..ITEMS]]), RunError::Workspace.to_string());
}

#[test]
fn a_workspace_fits_plans_no_larger_than_its_own_and_may_be_too_large_to_make() {
    // SAFETY: there are no calls.
    let empty =
        |arena, scratch| unsafe { Plan::new(vec![], vec![], vec![], vec![], arena, scratch) };
    let pool = Pool::new(2).unwrap();
    let workspace = Workspace::new(&empty(1000, 100), &pool).unwrap();
    let plans = [empty(0, 100), empty(1001, 0), empty(0, 101), plan()];
    assert_eq!(plans.map(|plan| workspace.fits(&plan, &pool)), [true, false, false, false]);
    for plan in [empty(usize::MAX, 1), empty(1, 1 << 63)] {
        assert!(Workspace::new(&plan, &pool).is_err());
        assert!(Workspace::guarded(&plan, &pool, Guard::After).is_err());
    }
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_watched_run_reports_every_call_and_allocates_nothing() {
    let (plan, pool, x, mut y) = (plan(), Pool::new(2).unwrap(), buffer(), buffer());
    let mut workspace = Workspace::new(&plan, &pool).unwrap();
    let (mut seen, before) = ([false; 3], ALLOCATIONS.get());
    let mut run = |should_continue: &mut dyn FnMut(usize) -> bool| {
        let should_continue =
            &mut |progress| matches!(progress, Progress::Call(call) if should_continue(call));
        plan.run_watched(
            &pool,
            &mut workspace,
            &[x.as_slice()],
            &mut [y.as_mut_slice()],
            should_continue,
        )
    };
    run(&mut |call| !std::mem::replace(&mut seen[call], true)).unwrap();
    assert_eq!((ALLOCATIONS.get(), seen), (before, [true; 3]));
    assert!(matches!(run(&mut |call| call < 1), Err(RunError::Interrupted)));
}

#[test]
fn a_loop_moves_its_cursors_and_allocates_nothing() {
    const TRIPS: usize = 3;
    let [even, odd] = [0, 256].map(Place::Arena);
    let motions = [
        Motion::Backwards(Place::Input(0)),
        Motion::Alternating([even.clone(), odd.clone()]),
        Motion::Alternating([odd, even.clone()]),
        Motion::Forwards(Place::Output(0)),
    ];
    let [slice, current, next, stacked] = [0, 1, 2, 3].map(Place::Cursor);
    let cursor = |(number, motion)| Cursor { number, bytes: ITEMS, motion };
    let copy = |from, to| Step::Copy { from, to, bytes: ITEMS };
    let sums = Loop {
        trips: Trips::Count(TRIPS),
        condition: None,
        counter: None,
        cursors: motions.into_iter().enumerate().map(cursor).collect(),
        body: vec![Step::Calls(0..1), copy(next.clone(), stacked)],
    };
    let steps = vec![copy(Place::Input(0), even), Step::Loop(sums)];
    let (calls, places) =
        (vec![call(add_reversed, 0..4)], vec![slice, Place::Unused, current, next]);
    let ports = vec![Port { bytes: TRIPS * ITEMS, align: 1 }];
    // SAFETY: every cursor has `ITEMS` bytes on each trip, and the call writes what it does not read.
    let plan =
        unsafe { Plan::with_steps(calls, places, steps, ports.clone(), ports, 256 + ITEMS, 1) };

    let pool = Pool::new(2).unwrap();
    let mut workspace = Workspace::guarded(&plan, &pool, Guard::After).unwrap();
    let (x, mut y) = ([[1; ITEMS], [10; ITEMS], [100; ITEMS]].concat(), vec![0; TRIPS * ITEMS]);
    let (mut trips, before) = (0, ALLOCATIONS.get());
    let count = &mut |progress| {
        trips += usize::from(progress == Progress::Trip);
        true
    };
    plan.run_watched(&pool, &mut workspace, &[&x], &mut [&mut y], count).unwrap();
    assert_eq!((ALLOCATIONS.get(), trips), (before, TRIPS));
    assert_eq!(y, [[101; ITEMS], [111; ITEMS], [112; ITEMS]].concat());
}
