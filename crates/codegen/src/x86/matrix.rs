//! AMX's instructions.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{RDX, TMM0};
use tunesmith_ir::DType;

use super::{HOMES, X86, frame};
use crate::machine::{Home, Location, Matrix};

impl X86 {
    pub(super) fn matrix(&mut self, instruction: Matrix) {
        let tile = |number: u8| TMM0 + u32::from(number);
        self.has_tiles = true;
        match instruction {
            Matrix::Configure(shapes) => emit!(self, VEX_Ldtilecfg_m512, self.address(shapes)),
            Matrix::Zero(number) => emit!(self, VEX_Tilezero_tmm, tile(number)),
            Matrix::Load(number, first, home, bytes) => {
                emit!(self, VEX_Tileloadd_tmm_sibmem, tile(number), self.rows(first, home, bytes));
            }
            Matrix::Store(number, first, home, bytes) => {
                emit!(self, VEX_Tilestored_sibmem_tmm, self.rows(first, home, bytes), tile(number));
            }
            Matrix::MulAdd(registers, elements) => {
                let code = match elements {
                    [DType::Bf16, _] => VEX_Tdpbf16ps_tmm_tmm_tmm,
                    [DType::U8, DType::U8] => VEX_Tdpbuud_tmm_tmm_tmm,
                    [DType::U8, _] => VEX_Tdpbusd_tmm_tmm_tmm,
                    [_, DType::U8] => VEX_Tdpbsud_tmm_tmm_tmm,
                    _ => VEX_Tdpbssd_tmm_tmm_tmm,
                };
                let [sum, left, right] = registers.map(tile);
                emit!(self, code, sum, left, right);
            }
        }
    }

    /// A tile's memory operand, whose index register holds the distance between its rows.
    fn rows(&mut self, first: Location, home: Option<Home>, bytes: i64) -> MemoryOperand {
        self.set(RDX, bytes);
        if let Some(home) = home {
            at_home!(home, |more| emit!(self, Add_r64_rm64, RDX, more));
        }
        MemoryOperand { index: RDX, ..self.address(first) }
    }
}
