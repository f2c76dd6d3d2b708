//! Executable memory.

use std::io;

use memmap2::{Mmap, MmapMut};

/// Machine code, starting on a page boundary. It is never writable and executable at once.
#[derive(Debug)]
pub struct Code(Mmap);

impl Code {
    pub fn load(bytes: &[u8]) -> io::Result<Self> {
        let load = || {
            let mut map = MmapMut::map_anon(bytes.len())?;
            map.copy_from_slice(bytes);
            map.make_exec()
        };
        load().map(Self).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot get executable memory: {error}"))
        })
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.0
    }
}
