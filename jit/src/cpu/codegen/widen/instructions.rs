//! The instructions that widening accepts, and what becomes of each.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::Refusal;

/// The 256-bit register whose lower half this is.
pub fn ymm(xmm: Register) -> Register {
    Register::YMM0 + xmm.number() as u32
}

pub fn widen(mut instruction: Instruction) -> Result<Instruction, Refusal> {
    use Mnemonic::*;
    let refusal = Refusal::Instruction(instruction.code());
    let operands = 0..instruction.op_count();
    if !operands.clone().any(|operand| instruction.op_register(operand).is_xmm()) {
        return if is_general(&instruction) { Ok(instruction) } else { Err(refusal) };
    }
    let doubled = match instruction.mnemonic() {
        // These move or make one scalar, in the lower half. The emitter broadcasts or joins after them.
        Vmovd | Vmovq | Vmovss | Vmovsd | Vmovlhps | Vinsertps | Vextractps | Vpinsrb | Vpinsrw | Vpinsrd
        | Vpinsrq | Vpextrb | Vpextrw | Vpextrd | Vpextrq | Vcvtsi2ss | Vcvtsi2sd | Vcvtss2sd | Vaddss
        | Vaddsd => {
            return Ok(instruction);
        }
        // Cranelift writes these without VEX, even with AVX.
        Movaps | Movapd | Movdqa | Movups | Movupd | Movdqu => {
            let stores = instruction.op0_kind() == OpKind::Memory;
            instruction.set_code(if stores {
                Code::VEX_Vmovups_xmmm128_xmm
            } else {
                Code::VEX_Vmovups_xmm_xmmm128
            });
            operands
        }
        // These read half a register, or one lane.
        Vcvtps2pd | Vpmovsxbw | Vpmovsxwd | Vpmovsxdq | Vpmovzxbw | Vpmovzxwd | Vbroadcastss
        | Vpbroadcastb | Vpbroadcastw | Vpbroadcastd
            if instruction.code() != Code::VEX_Vpmovsxbw_xmm_xmmm64
                || instruction.op1_kind() == OpKind::Register =>
        {
            0..1
        }
        Vcvtpd2ps => 1..2,
        Vpslld | Vpsllq | Vpsrld | Vpsrlq | Vpsrad if instruction.op2_kind() == OpKind::Immediate8 => {
            operands
        }
        Vmovaps | Vmovapd | Vmovdqa | Vmovups | Vmovupd | Vmovdqu | Vaddps | Vaddpd | Vsubps | Vsubpd
        | Vmulps | Vmulpd | Vdivps | Vdivpd | Vsqrtps | Vsqrtpd | Vminps | Vminpd | Vmaxps | Vmaxpd
        | Vroundps | Vroundpd | Vcmpps | Vcmppd | Vfmadd132ps | Vfmadd132pd | Vfmadd213ps | Vfmadd213pd
        | Vcvtdq2ps | Vcvttps2dq | Vandps | Vandpd | Vandnps | Vandnpd | Vorps | Vorpd | Vxorps | Vxorpd
        | Vpand | Vpandn | Vpor | Vpxor | Vblendvps | Vblendvpd | Vpblendvb | Vpaddd | Vpaddq | Vpsubd
        | Vpsubq | Vpsubusw | Vpmulld | Vpmuludq | Vpabsd | Vpminsd | Vpmaxsd | Vpcmpeqd | Vpcmpeqq
        | Vpcmpgtd | Vpcmpgtq | Vptest => operands,
        // These work within each half, which the emitter counts on.
        Vshufps | Vpblendw | Vpshufd | Vpunpckldq | Vpunpckhdq | Vpunpcklqdq | Vpunpckhqdq | Vpackssdw
        | Vpacksswb | Vpackuswb => operands,
        _ => return Err(refusal),
    };
    // Each 256-bit encoding comes right after its 128-bit one. The encoder checks the registers' sizes.
    let wide = Code::try_from(instruction.code() as usize + 1).ok();
    instruction.set_code(wide.filter(|wide| wide.mnemonic() == instruction.mnemonic()).ok_or(refusal)?);
    for operand in doubled {
        if instruction.op_register(operand).is_xmm() {
            instruction.set_op_register(operand, ymm(instruction.op_register(operand)));
        }
    }
    Ok(instruction)
}

/// Whether this is an instruction on general registers that the emitter's scalar code needs.
fn is_general(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    // Conditional moves, sets and jumps.
    instruction.condition_code() != iced_x86::ConditionCode::None
        || instruction.is_jmp_short_or_near()
        || matches!(
            instruction.mnemonic(),
            Mov | Movzx
                | Movsx
                | Movsxd
                | Lea
                | Add
                | Sub
                | Sbb
                | Neg
                | Imul
                | Idiv
                | Cqo
                | And
                | Andn
                | Or
                | Xor
                | Not
                | Blsr
                | Blsi
                | Shl
                | Shr
                | Sar
                | Shlx
                | Shrx
                | Sarx
                | Cmp
                | Test
                | Ud2
        )
}
