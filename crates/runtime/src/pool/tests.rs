use std::iter;
use std::sync::Barrier;

use super::*;

/// Runs steps of many sizes in which every item checks a cell that another item of the step before
/// wrote. The cells are relaxed, so only the barrier orders them.
fn relay(pool: &Pool, steps: i64) {
    let cells = [(); 2].map(|()| [const { AtomicI64::new(0) }; 97]);
    let busy: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    let (done, faults) = (AtomicI64::new(0), AtomicUsize::new(0));
    let work_of = |step: i64| [1, 2, 97, 3, 2, 16, 5][step as usize % 7];
    let mut region = pool.region();
    for step in 1..=steps {
        let (read, written) = (&cells[step as usize % 2], &cells[1 - step as usize % 2]);
        region.step(work_of(step), &|thread, items| {
            let mut wrong = busy[thread].swap(true, Relaxed);
            for item in items {
                let before = work_of(step - 1);
                wrong |= read[(before - 1 - item % before) as usize].load(Relaxed) != step - 1;
                wrong |= written[item as usize].swap(step, Relaxed) == step;
                done.fetch_add(1, Relaxed);
            }
            busy[thread].store(false, Relaxed);
            faults.fetch_add(wrong.into(), Relaxed);
        });
        assert_eq!((done.swap(0, Relaxed), faults.load(Relaxed)), (work_of(step), 0), "{step}");
    }
}

#[test]
fn every_item_runs_once_and_sees_the_step_before() {
    for threads in [1, 2, 3, 8] {
        relay(&Pool::new(threads).unwrap(), 50_000);
    }
}

#[test]
fn callers_take_turns() {
    let pool = Pool::new(3).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| relay(&pool, 20)));
        }
    });
}

#[test]
fn callers_of_a_pool_of_one_do_not_wait_for_each_other() {
    let (pool, both) = (Pool::new(1).unwrap(), Barrier::new(2));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| pool.region().step(5, &|_, _| _ = both.wait()));
        }
    });
}

#[test]
fn a_share_is_taken_in_a_few_shrinking_chunks() {
    let share = Share { left: 160.into(), grain: 10.into() };
    let chunks: Vec<_> = iter::from_fn(|| share.take()).collect();
    assert_eq!(chunks, [-160..-80, -80..-40, -40..-20, -20..-10, -10..0]);
}

#[test]
fn workers_that_never_come_hold_nobody_up() {
    let chunks = Mutex::new(Vec::new());
    let task = |thread, items| chunks.lock().unwrap().push((thread, items));
    Board::new(4).deal(&Step { work: 9, task: &task });
    let expected = [0..2, 2..3, 3..4, 4..5, 5..6, 6..7, 7..8, 8..9].map(|items| (0, items));
    assert_eq!(chunks.into_inner().unwrap(), expected);
}

#[test]
fn the_others_finish_the_share_of_a_thread_that_is_stuck_in_a_chunk() {
    let (done, stuck) = (AtomicI64::new(0), AtomicBool::new(false));
    Pool::new(2).unwrap().region().step(1000, &|_, items| {
        done.fetch_add(items.end - items.start, SeqCst);
        if !stuck.swap(true, SeqCst) {
            while done.load(SeqCst) < 1000 {
                thread::yield_now();
            }
        }
    });
    assert_eq!(done.into_inner(), 1000);
}

#[test]
fn idle_threads_sleep_and_are_woken() {
    let pool = Pool::new(3).unwrap();
    let until_asleep = |bell: &Bell, threads| {
        while bell.sleepers() < threads {
            thread::yield_now();
        }
    };
    for _ in 0..3 {
        until_asleep(&pool.board.dealt, 2);
        // No item ends until all three threads hold one, nor a worker's until the caller sleeps.
        let all = Barrier::new(3);
        pool.region().step(3, &|thread, _| {
            all.wait();
            if thread != 0 {
                until_asleep(&pool.board.finished, 1);
            }
        });
    }
    until_asleep(&pool.board.dealt, 2);
    let board = Arc::downgrade(&pool.board);
    drop(pool);
    assert_eq!(board.strong_count(), 0, "dropping the pool ends its threads");
}

#[test]
fn the_largest_step_is_covered_without_overflow() {
    let done = AtomicI64::new(0);
    let task = |_, items: Range<i64>| _ = done.fetch_add(items.end - items.start, Relaxed);
    Pool::new(3).unwrap().region().step(i64::MAX, &task);
    assert_eq!(done.into_inner(), i64::MAX);
}

#[test]
fn absurd_thread_counts_are_errors() {
    for threads in [0, usize::MAX] {
        assert_eq!(Pool::new(threads).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}

#[test]
fn pools_that_would_crowd_the_cores_are_shared_while_anyone_has_one() {
    let threads = available_threads() + 1;
    let [first, second] = [(); 2].map(|()| Pool::shared(threads).unwrap());
    assert!(std::sync::Arc::ptr_eq(&first, &second));
    assert_eq!(Pool::shared(threads + 1).unwrap().threads(), threads + 1);
    let board = std::sync::Arc::downgrade(&first.board);
    drop((first, second));
    assert!(board.upgrade().is_none(), "its threads have ended");
}

#[test]
fn a_thread_that_never_comes_is_counted_absent() {
    let (board, turn) = (Board::new(2).into(), Mutex::new(()));
    let unstaffed = Pool { board, workers: Vec::new(), turn, process: process::id() };
    let before = unstaffed.attendance();
    unstaffed.region().step(1, &|_, _| {});
    assert_eq!(unstaffed.attendance().absence_since(before), None);
    unstaffed.region().step(64, &|_, _| {});
    assert_eq!(unstaffed.attendance().absence_since(before), Some(0.5));

    let (pool, both) = (Pool::new(2).unwrap(), Barrier::new(2));
    let before = pool.attendance();
    pool.region().step(2, &|_, _| _ = both.wait());
    assert_eq!(pool.attendance().absence_since(before), Some(0.0));
}
