//! Re-encodes Cranelift's 128-bit x86 code with 256-bit registers.
//!
//! Vector instructions double their registers, constants and stack slots, and each carrier becomes
//! its [`Special`]. Anything that is not on a list here is refused, and so is a carrier that is
//! missing or has no tag. Last, [`halves`] checks that the new code uses no upper half which it has not filled.

mod assembler;
mod carriers;
mod halves;
mod instructions;
mod operands;

use cranelift_codegen::CompiledCode;
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, IcedError, Instruction, MemoryOperand, OpKind, Register,
};

use super::special::Special;
use assembler::Assembler;
use carriers::Carriers;

/// Why some code was not widened.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} is not on the list of instructions")]
    Instruction(Code),
    #[error("{0:?} uses the stack in an unknown way")]
    Stack(Code),
    #[error("the instructions that stand for {0:?} are not as expected")]
    Carrier(Special),
    #[error("{0:?} may read the upper half of a register that has lanes only in its lower half")]
    UpperHalf(Code),
    #[error("an address points outside the code, or into an instruction")]
    Address,
    #[error("cannot encode an instruction: {0}")]
    Encoding(#[from] IcedError),
}

const PAGE_BYTES: i64 = 4096;

/// The machine code of a function that was emitted for wide registers.
pub fn widen(compiled: &CompiledCode, specials: &[Special]) -> Result<Vec<u8>, Refusal> {
    let bytes = compiled.code_buffer();
    let locations = compiled.buffer.get_srclocs_sorted().iter().filter(|range| !range.loc.is_default());
    let tags = locations.map(|range| (range.start.into()..range.end.into(), range.loc.bits() as usize));
    let code = rewrite(bytes, Carriers::new(specials, tags.collect()))?;
    halves::check(&decode(&code)?)?;
    Ok(code)
}

fn rewrite(bytes: &[u8], mut carriers: Carriers) -> Result<Vec<u8>, Refusal> {
    let mut instructions = decode(bytes)?;
    let is_folded = operands::fold_loads(&mut instructions);
    let mut out = Assembler::new(bytes, &instructions);
    let mut rest = open_frame(&mut out, &instructions)?;
    while let [instruction, ..] = rest {
        out.mark(instruction.ip());
        let mut done = 1;
        if let Some(len) = epilogue_len(rest) {
            let fence = carriers.streams().then_some(Code::Sfence);
            for code in fence.into_iter().chain([Code::VEX_Vzeroupper, Code::Leaveq, Code::Retnq]) {
                out.push(Instruction::with(code))?;
            }
            done = len;
        } else if !is_folded[instructions.len() - rest.len()] {
            let instruction = relocate(&mut out, *instruction)?;
            match carriers.take(&instruction) {
                Some(special) => carriers::replace(&mut out, special, instruction)?,
                None if instruction.code() == Code::Call_rm64 => {
                    // No vector register is live across a call, and the callee may be SSE code.
                    out.push(Instruction::with(Code::VEX_Vzeroupper))?;
                    out.push(instruction)?;
                }
                None => out.push(instructions::widen(instruction)?)?,
            }
        }
        rest = &rest[done..];
    }
    carriers.check_all_taken()?;
    out.finish()
}

/// The instructions, up to the last that can be reached. Constants follow them.
fn decode(bytes: &[u8]) -> Result<Vec<Instruction>, Refusal> {
    let (mut instructions, mut furthest) = (Vec::new(), 0);
    for instruction in Decoder::new(64, bytes, DecoderOptions::NONE) {
        instructions.push(instruction);
        furthest = furthest.max(instruction.near_branch_target());
        let ends = matches!(
            instruction.flow_control(),
            FlowControl::Return | FlowControl::UnconditionalBranch | FlowControl::Exception
        );
        if ends && instruction.next_ip() > furthest {
            return Ok(instructions);
        }
    }
    Err(Refusal::Address)
}

fn is_move(instruction: &Instruction, to: Register, from: Register) -> bool {
    let registers = (instruction.op0_register(), instruction.op1_register());
    matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64) && registers == (to, from)
}

fn on_stack_pointer(instruction: &Instruction, codes: [Code; 2]) -> bool {
    codes.contains(&instruction.code()) && instruction.op0_register() == Register::RSP
}

/// Writes a prologue with a frame of twice the size, aligned for 256 bits. Returns the function's rest.
fn open_frame<'a>(out: &mut Assembler, all: &'a [Instruction]) -> Result<&'a [Instruction], Refusal> {
    let [push, link, rest @ ..] = all else { return Err(Refusal::Address) };
    if push.code() != Code::Push_r64
        || push.op0_register() != Register::RBP
        || !is_move(link, Register::RBP, Register::RSP)
    {
        return Err(Refusal::Stack(push.code()));
    }
    out.push(*push)?;
    out.push(*link)?;
    let (mut bytes, rest) = match rest {
        [grow, rest @ ..] if on_stack_pointer(grow, [Code::Sub_rm64_imm8, Code::Sub_rm64_imm32]) => {
            (2 * grow.immediate(1) as i64, rest)
        }
        _ => (0, rest),
    };
    out.push(Instruction::with2(Code::And_rm64_imm8, Register::RSP, -32)?)?;
    while bytes > 0 {
        // Touching each page in turn keeps a large frame from stepping over the stack's guard.
        let step = bytes.min(PAGE_BYTES);
        out.push(Instruction::with2(Code::Sub_rm64_imm32, Register::RSP, step as i32)?)?;
        out.push(Instruction::with2(Code::Mov_rm32_imm32, MemoryOperand::with_base(Register::RSP), 0)?)?;
        bytes -= step;
    }
    Ok(rest)
}

/// The number of instructions, if these start by freeing the frame and returning.
fn epilogue_len(instructions: &[Instruction]) -> Option<usize> {
    let shrinks =
        usize::from(on_stack_pointer(&instructions[0], [Code::Add_rm64_imm8, Code::Add_rm64_imm32]));
    let [unlink, pop, ret, ..] = &instructions[shrinks..] else { return None };
    let pops = pop.code() == Code::Pop_r64 && pop.op0_register() == Register::RBP;
    (is_move(unlink, Register::RSP, Register::RBP) && pops && ret.code() == Code::Retnq)
        .then_some(shrinks + 3)
}

/// Points an instruction at its doubled stack slot or constant.
fn relocate(out: &mut Assembler, mut instruction: Instruction) -> Result<Instruction, Refusal> {
    let refusal = Refusal::Stack(instruction.code());
    for operand in 0..instruction.op_count() {
        match instruction.op_kind(operand) {
            OpKind::Register => {
                if matches!(instruction.op_register(operand).full_register(), Register::RSP | Register::RBP) {
                    return Err(refusal);
                }
            }
            OpKind::Memory => match instruction.memory_base() {
                Register::RIP => {
                    let constant = out.doubled_constant(instruction.ip_rel_memory_address())?;
                    instruction.set_memory_displacement64(constant);
                }
                Register::RSP
                    if instruction.memory_index() == Register::None
                        && instruction.code() != Code::Lea_r64_m =>
                {
                    instruction.set_memory_displacement64(2 * instruction.memory_displacement64());
                    instruction.set_memory_displ_size(1);
                }
                Register::RSP | Register::RBP => return Err(refusal),
                _ => {}
            },
            _ => {}
        }
    }
    Ok(instruction)
}
