//! AMX's tiles, with the faults that a processor raises for shapes that do not fit.

use iced_x86::Mnemonic::{self, *};

use super::decode::{DecodedOperand, Instruction};
use super::float::Mode;
use super::{Cpu, Result, unknown};

#[derive(Clone, Copy, Default)]
pub struct Tile {
    rows: usize,
    words: usize,
    data: [[u32; 16]; 16],
}

pub fn is_on_tiles(mnemonic: Mnemonic) -> bool {
    matches!(
        mnemonic,
        Ldtilecfg
            | Tilerelease
            | Tilezero
            | Tileloadd
            | Tilestored
            | Tdpbuud
            | Tdpbusd
            | Tdpbsud
            | Tdpbssd
            | Tdpbf16ps
    )
}

/// The eight tiles that a configuration describes.
fn configured(bytes: &[u8]) -> Result<Vec<Tile>> {
    let is_clear = [1..16, 32..48, 56..64].into_iter().flatten().all(|at| bytes[at] == 0);
    let tile = |number: usize| {
        let width = usize::from(u16::from_le_bytes([0, 1].map(|at| bytes[16 + 2 * number + at])));
        let rows = usize::from(bytes[48 + number]);
        let fits = width <= 64 && width % 4 == 0 && rows <= 16 && (width == 0) == (rows == 0);
        (fits && bytes[0] == 1 && is_clear).then(|| Tile {
            rows,
            words: width / 4,
            ..Tile::default()
        })
    };
    (0..8).map(tile).collect::<Option<_>>().ok_or(format!("{bytes:?} is no configuration"))
}

impl Cpu<'_> {
    pub(super) fn tile_instruction(&mut self, instruction: &Instruction) -> Result {
        let tile = |position: usize| match instruction.operands[position] {
            DecodedOperand::Tile(number) => {
                let tile = self.tiles.get(number).filter(|tile| tile.rows > 0);
                Ok((number, *tile.ok_or("the tile is not configured")?))
            }
            _ => unknown(),
        };
        // The index register is the stride, and so no part of the first row's address.
        let stride =
            instruction.index.map_or(0, |at| self.general[at].wrapping_mul(instruction.scale));
        let first = self.address(instruction).wrapping_sub(stride);
        let word = |row: usize, at: usize| {
            first.wrapping_add(stride.wrapping_mul(row as u64)) + 4 * at as u64
        };
        let each = |tile: Tile| {
            (0..tile.rows).flat_map(move |row| (0..tile.words).map(move |at| (row, at)))
        };
        match instruction.mnemonic {
            Ldtilecfg => {
                self.tiles = configured(self.memory.bytes(self.address(instruction), 64)?)?
            }
            Tilerelease => self.tiles.clear(),
            Tilezero => {
                let (number, _) = tile(0)?;
                self.tiles[number].data = Default::default();
            }
            Tileloadd => {
                let (number, shape) = tile(0)?;
                for (row, at) in each(shape) {
                    self.tiles[number].data[row][at] = self.memory.load(word(row, at), 4)? as u32;
                }
            }
            Tilestored => {
                let (_, stored) = tile(1)?;
                for (row, at) in each(stored) {
                    self.memory.store(word(row, at), 4, stored.data[row][at].into())?;
                }
            }
            mnemonic => {
                let ((number, sum), (_, left), (_, right)) = (tile(0)?, tile(1)?, tile(2)?);
                if (sum.rows, sum.words, left.words) != (left.rows, right.words, right.rows) {
                    return Err("the tiles' shapes do not fit".into());
                }
                for (row, at) in each(sum) {
                    let words = (0..left.words).map(|k| [left.data[row][k], right.data[k][at]]);
                    self.tiles[number].data[row][at] = dot(mnemonic, sum.data[row][at], words)?;
                }
            }
        }
        Ok(())
    }
}

fn dot(mnemonic: Mnemonic, sum: u32, words: impl Iterator<Item = [u32; 2]>) -> Result<u32> {
    if mnemonic == Tdpbf16ps {
        // The even and the odd products are summed apart, and subnormals are always flushed.
        let mode = Mode::of(0x9fc0)?;
        let add =
            |[x, y]: [u32; 2], sum| mode.arithmetic([x, y, sum], |[x, y, sum]| x.mul_add(y, sum));
        let halves = words.fold([0, 0], |[even, odd], pair| {
            [add(pair.map(|word| word << 16), even), add(pair.map(|word| word & !0xffff), odd)]
        });
        let both = mode.arithmetic(halves, |[even, odd]| even + odd);
        return Ok(mode.arithmetic([sum, both], |[sum, both]| sum + both));
    }
    let byte =
        |byte: u8, is_signed| if is_signed { byte.cast_signed().into() } else { i32::from(byte) };
    let signs = [matches!(mnemonic, Tdpbsud | Tdpbssd), matches!(mnemonic, Tdpbusd | Tdpbssd)];
    let pairs = words.flat_map(|[a, b]| a.to_le_bytes().into_iter().zip(b.to_le_bytes()));
    Ok(pairs
        .map(|(a, b)| byte(a, signs[0]) * byte(b, signs[1]))
        .fold(sum, u32::wrapping_add_signed))
}
