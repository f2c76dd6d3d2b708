//! Tests the alignment and guard pages of buffers, against what the system reports.

use std::io::ErrorKind;

use tunesmith_runtime::{Guard, Memory};

#[test]
fn memory_is_zeroed_writable_and_aligned() {
    for (bytes, align) in [(0, 64), (1, 64), (70_000, 64), (1 << 20, 2 << 20), (5_000_001, 2 << 20)]
    {
        let mut memory = Memory::zeroed(bytes).unwrap();
        assert_eq!(memory.as_slice(), vec![0; bytes]);
        assert_eq!(memory.as_slice().as_ptr().addr() % align, 0);
        memory.as_mut_slice().fill(7);
        assert_eq!(memory.as_slice(), vec![7; bytes]);
    }
}

#[test]
fn too_much_memory_is_an_error() {
    for bytes in [1 << 60, usize::MAX] {
        for result in [Memory::zeroed(bytes), Memory::guarded(bytes, Guard::After)] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().starts_with(&format!("cannot allocate {bytes} bytes")));
        }
    }
}

/// The permissions of the page that holds `address`, such as `rw-p`.
#[cfg(target_os = "linux")]
fn permissions(address: usize) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let found = maps.lines().find_map(|line| {
        let mut words = line.split(['-', ' ']).map(|word| usize::from_str_radix(word, 16).unwrap());
        let range = words.next()?..words.next()?;
        line.split(' ').nth(1).filter(|_| range.contains(&address))
    });
    found.unwrap().to_owned()
}

#[test]
#[cfg(target_os = "linux")]
fn the_byte_next_to_a_guarded_end_is_inaccessible() {
    for bytes in [1, 100, 4096, 1 << 20, 3_000_001] {
        for guard in [Guard::Before, Guard::After] {
            let mut memory = Memory::guarded(bytes, guard).unwrap();
            memory.as_mut_slice().fill(1);
            let start = memory.as_slice().as_ptr().addr();
            let outside = if guard == Guard::Before { start - 1 } else { start + bytes };
            assert_eq!(permissions(outside), "---p", "{bytes} bytes, {guard:?}");
            assert_eq!(memory.as_slice().len(), bytes);
        }
    }
}
