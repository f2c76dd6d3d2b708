//! Reads weights into blocks of memory that are large enough for huge pages.
//!
//! Faulting in small pages takes longer than reading a file from the page cache. A block is freed
//! with the last of its weights, so the raw weights go block by block while the packed ones grow.

use std::io;

use prost::bytes::Bytes;
use tunesmith_runtime::Memory;

/// Weights share a block up to this size. A larger weight has a block to itself.
pub const BLOCK_BYTES: usize = 16 << 20;
const ALIGN: usize = 64;

/// Calls `read` with the position and the memory of each weight in turn, and returns their bytes.
pub fn fill(
    lengths: &[u64],
    mut read: impl FnMut(usize, &mut [u8]) -> io::Result<()>,
) -> io::Result<Vec<Bytes>> {
    let mut weights = Vec::new();
    while weights.len() < lengths.len() {
        let (mut ranges, mut block_bytes) = (Vec::new(), 0usize);
        for &length in &lengths[weights.len()..] {
            let start = block_bytes.next_multiple_of(ALIGN);
            let end = start.saturating_add(length as usize);
            if start > 0 && end > BLOCK_BYTES {
                break;
            }
            ranges.push(start..end);
            block_bytes = end;
        }
        let mut block = Memory::zeroed(block_bytes)?;
        for (position, range) in (weights.len()..).zip(&ranges) {
            read(position, &mut block.as_mut_slice()[range.clone()])?;
        }
        let block = Bytes::from_owner(block);
        weights.extend(ranges.into_iter().map(|range| block.slice(range)));
    }
    Ok(weights)
}
