//! Finds the carriers of special instructions by their tags, and replaces them.

use std::ops::Range;

use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};

use super::Refusal;
use super::assembler::Assembler;
use super::instructions::ymm;
use crate::cpu::codegen::special::{Load, Shift, Special, Store, Unary};

pub struct Carriers<'a> {
    specials: &'a [Special],
    /// Ranges of the original code, in order, each with the number of its special instruction. A range
    /// also holds the carrier's address arithmetic, and moves that register allocation added.
    tags: Vec<(Range<u64>, usize)>,
    taken: Vec<u32>,
}

impl<'a> Carriers<'a> {
    pub fn new(specials: &'a [Special], tags: Vec<(Range<u64>, usize)>) -> Self {
        Self { specials, tags, taken: vec![0; specials.len()] }
    }

    /// What the instruction stands for, if it is a carrier.
    pub fn take(&mut self, instruction: &Instruction) -> Option<Special> {
        let (range, tag) =
            self.tags.get(self.tags.partition_point(|(range, _)| range.end <= instruction.ip()))?;
        let special = *self.specials.get(*tag).filter(|_| range.contains(&instruction.ip()))?;
        let carries = match special {
            Special::Unary(_) => instruction.code() == Code::VEX_Vpabsb_xmm_xmmm128,
            Special::Join | Special::JoinUppers | Special::Shift(_) => {
                instruction.code() == Code::VEX_Vpavgb_xmm_xmm_xmmm128
            }
            Special::Load(_) => {
                instruction.code() == Code::VEX_Vpmovsxbw_xmm_xmmm64
                    && instruction.op1_kind() == OpKind::Memory
            }
            Special::Store(_) => {
                instruction.op0_kind() == OpKind::Memory
                    && instruction.op1_register().is_xmm()
                    && instruction.memory_base() != Register::RSP
            }
        };
        self.taken[*tag] += u32::from(carries);
        carries.then_some(special)
    }

    /// Whether there are stores that other threads may not see without a fence.
    pub fn streams(&self) -> bool {
        self.specials
            .iter()
            .any(|special| matches!(special, Special::Store(Store::Stream | Store::StreamHalf)))
    }

    /// Each must have been found once. Only one that does not touch memory may have been dropped as
    /// unused: its carrier is not on the list of instructions, so it cannot pass unseen.
    pub fn check_all_taken(&self) -> Result<(), Refusal> {
        for (&special, &taken) in self.specials.iter().zip(&self.taken) {
            if taken != 1 && (taken > 1 || matches!(special, Special::Load(_) | Special::Store(_))) {
                return Err(Refusal::Carrier(special));
            }
        }
        Ok(())
    }
}

/// Puts each 16-bit value of one half of a broadcast in the upper bits of a lane, and zeros below.
fn bf16_shuffle() -> [u8; 32] {
    std::array::from_fn(|byte| if byte % 4 < 2 { 0x80 } else { (byte / 4 * 2 + byte % 2) as u8 })
}

pub fn replace(out: &mut Assembler, special: Special, carrier: Instruction) -> Result<(), Refusal> {
    // The carrier with another opcode, and with these operands as 256-bit registers.
    let recoded = |mut instruction: Instruction, code, wide: &[u32]| {
        instruction.set_code(code);
        for &operand in wide {
            instruction.set_op_register(operand, ymm(instruction.op_register(operand)));
        }
        instruction
    };
    let with_immediate = |mut instruction: Instruction, immediate| {
        instruction.set_op_kind(instruction.op_count() - 1, OpKind::Immediate8);
        instruction.set_immediate8(immediate);
        instruction
    };
    let memory = |further: i32| {
        let (base, index, scale) =
            (carrier.memory_base(), carrier.memory_index(), carrier.memory_index_scale());
        let displacement = carrier.memory_displacement64() as i64 + i64::from(further);
        MemoryOperand::with_base_index_scale_displ_size(base, index, scale, displacement, 1)
    };
    let to = carrier.op0_register();
    // Those of three operands that are registers.
    let registers = &[0, 1, 2][..if carrier.op2_kind() == OpKind::Register { 3 } else { 2 }];
    let last = match special {
        Special::Unary(unary) => {
            let mut from = carrier.op1_register();
            if carrier.op1_kind() == OpKind::Memory {
                out.push(recoded(carrier, Code::VEX_Vmovdqu_ymm_ymmm256, &[0]))?;
                from = to;
            }
            match unary {
                Unary::UpperHalf => {
                    Instruction::with3(Code::VEX_Vextracti128_xmmm128_ymm_imm8, to, ymm(from), 1)
                }
                Unary::Quarters(picks) => Instruction::with3(
                    Code::VEX_Vpermq_ymm_ymmm256_imm8,
                    ymm(to),
                    ymm(from),
                    u32::from(picks),
                ),
                Unary::Broadcast64 => Instruction::with2(Code::VEX_Vpbroadcastq_ymm_xmmm64, ymm(to), from),
                Unary::FromF16 => Instruction::with2(Code::VEX_Vcvtph2ps_ymm_xmmm128, ymm(to), from),
                Unary::ToF16 => Instruction::with3(Code::VEX_Vcvtps2ph_xmmm128_ymm_imm8, to, ymm(from), 0),
            }?
        }
        Special::Join => {
            with_immediate(recoded(carrier, Code::VEX_Vinserti128_ymm_ymm_xmmm128_imm8, &[0, 1]), 1)
        }
        Special::JoinUppers => {
            with_immediate(recoded(carrier, Code::VEX_Vperm2i128_ymm_ymm_ymmm256_imm8, registers), 0x31)
        }
        Special::Shift(Shift::Left32) => recoded(carrier, Code::VEX_Vpsllvd_ymm_ymm_ymmm256, registers),
        Special::Shift(Shift::Left64) => recoded(carrier, Code::VEX_Vpsllvq_ymm_ymm_ymmm256, registers),
        Special::Shift(Shift::Signed32) => recoded(carrier, Code::VEX_Vpsravd_ymm_ymm_ymmm256, registers),
        Special::Shift(Shift::Right64) => recoded(carrier, Code::VEX_Vpsrlvq_ymm_ymm_ymmm256, registers),
        Special::Load(Load::Halves(distance)) => {
            out.push(recoded(carrier, Code::VEX_Vmovdqu_xmm_xmmm128, &[]))?;
            Instruction::with4(
                Code::VEX_Vinserti128_ymm_ymm_xmmm128_imm8,
                ymm(to),
                ymm(to),
                memory(distance),
                1,
            )?
        }
        Special::Load(Load::Prefetch) => Instruction::with1(Code::Prefetcht0_m8, memory(0))?,
        Special::Store(Store::Stream) => recoded(carrier, Code::VEX_Vmovntdq_m256_ymm, &[1]),
        Special::Store(Store::StreamHalf) => recoded(carrier, Code::VEX_Vmovntdq_m128_xmm, &[]),
        Special::Load(Load::Half) => recoded(carrier, Code::VEX_Vmovdqu_xmm_xmmm128, &[]),
        Special::Load(Load::F16) => recoded(carrier, Code::VEX_Vcvtph2ps_ymm_xmmm128, &[0]),
        Special::Load(Load::Bytes { signed: true }) => recoded(carrier, Code::VEX_Vpmovsxbd_ymm_xmmm64, &[0]),
        Special::Load(Load::Bytes { signed: false }) => {
            recoded(carrier, Code::VEX_Vpmovzxbd_ymm_xmmm64, &[0])
        }
        Special::Load(Load::Bf16) => {
            out.push(recoded(carrier, Code::VEX_Vbroadcasti128_ymm_m128, &[0]))?;
            let shuffle = MemoryOperand::with_base_displ(Register::RIP, out.constant(bf16_shuffle()) as i64);
            Instruction::with3(Code::VEX_Vpshufb_ymm_ymm_ymmm256, ymm(to), ymm(to), shuffle)?
        }
        Special::Store(Store::LowerHalf) => recoded(carrier, Code::VEX_Vmovdqu_xmmm128_xmm, &[]),
        Special::Store(Store::UpperHalf) => {
            with_immediate(recoded(carrier, Code::VEX_Vextracti128_xmmm128_ymm_imm8, &[1]), 1)
        }
    };
    out.push(last)
}
