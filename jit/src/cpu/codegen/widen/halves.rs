//! Proves of widened code that no result depends on an upper half that holds no lanes.
//!
//! An instruction that stays 128 bits wide, such as a move of one scalar, clears the upper half of its register,
//! and a call may leave anything there. Lane-wise instructions and spills only pass that on. It does harm where an
//! upper half leaves its place: in a store, a test, or a move across halves. So a forward analysis finds the
//! registers and stack slots that are *whole* on every path, and those instructions must read no others.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::Refusal;

const REGISTERS: usize = 16;
const WHOLE_BYTES: usize = 32;
/// Stack slots are told apart by their offset in units of this. Doubling has made every offset a multiple of it.
const SLOT_BYTES: usize = 8;

/// The places that are whole, as bits: first the registers, and then the stack slots.
#[derive(Clone, Default)]
struct Whole(Vec<u64>);

impl Whole {
    fn has(&self, place: usize) -> bool {
        self.0.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }

    fn set(&mut self, place: usize, is_whole: bool) {
        if self.has(place) != is_whole {
            self.0.resize(self.0.len().max(place / 64 + 1), 0);
            self.0[place / 64] ^= 1 << (place % 64);
        }
    }

    /// Keeps only what is whole on another path too, and says whether that was less.
    fn meet(&mut self, other: &Self) -> bool {
        let mut has_shrunk = false;
        for (word, theirs) in self.0.iter_mut().zip(other.0.iter().chain(std::iter::repeat(&0))) {
            has_shrunk |= *word & !theirs != 0;
            *word &= theirs;
        }
        has_shrunk
    }

    /// Follows one instruction.
    fn step(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        if matches!(instruction.code(), Code::VEX_Vzeroupper | Code::Call_rm64) {
            (0..REGISTERS).for_each(|register| self.set(register, false));
            return Ok(());
        }
        if instruction.op_count() == 0 {
            return Ok(());
        }
        let (to, reads_whole) = (instruction.op0_register(), self.holds_operands_of(instruction));
        let stays_in_place = if let Some(offset) = stack_offset(instruction, 0) {
            let bytes = instruction.memory_size().size();
            let overlapped = (offset + 1).saturating_sub(WHOLE_BYTES).div_ceil(SLOT_BYTES)
                ..(offset + bytes).div_ceil(SLOT_BYTES);
            overlapped.for_each(|slot| self.set(REGISTERS + slot, false));
            if let Some(place) = place_of(instruction, 0) {
                self.set(place, reads_whole);
            }
            bytes == WHOLE_BYTES
        } else if instruction.mnemonic() == Mnemonic::Vptest {
            false
        } else {
            if to.is_xmm() || to.is_ymm() {
                self.set(to.number(), to.is_ymm() && reads_whole);
            }
            to.is_ymm() && !matches!(instruction.mnemonic(), Mnemonic::Vpermq | Mnemonic::Vperm2i128)
        };
        if stays_in_place || reads_whole { Ok(()) } else { Err(Refusal::UpperHalf(instruction.code())) }
    }

    /// Whether every upper half that an instruction depends on is whole.
    fn holds_operands_of(&self, instruction: &Instruction) -> bool {
        use Mnemonic::*;
        let first = match instruction.mnemonic() {
            // Widening inserts only into the upper half, and so reads two lower ones.
            Vinserti128 if instruction.immediate8() == 1 => return true,
            // These make zeros or ones out of any register.
            Vpxor | Vxorps | Vxorpd | Vpcmpeqd | Vpcmpeqq
                if instruction.op1_register() == instruction.op2_register() =>
            {
                return true;
            }
            Vptest | Vfmadd132ps | Vfmadd132pd | Vfmadd213ps | Vfmadd213pd => 0,
            _ => 1,
        };
        (first..instruction.op_count()).all(|operand| match place_of(instruction, operand) {
            Some(place) => self.has(place),
            // What is left is narrower, or is a tensor, the workspace or a constant.
            None => {
                stack_offset(instruction, operand).is_none() || instruction.memory_size().size() < WHOLE_BYTES
            }
        })
    }
}

/// The register or the stack slot of an operand that is 256 bits wide.
fn place_of(instruction: &Instruction, operand: u32) -> Option<usize> {
    let register = instruction.op_register(operand);
    if register.is_ymm() {
        return Some(register.number());
    }
    let offset = stack_offset(instruction, operand)?;
    let fits = instruction.memory_size().size() == WHOLE_BYTES && offset.is_multiple_of(SLOT_BYTES);
    fits.then_some(REGISTERS + offset / SLOT_BYTES)
}

fn stack_offset(instruction: &Instruction, operand: u32) -> Option<usize> {
    (instruction.op_kind(operand) == OpKind::Memory && instruction.memory_base() == Register::RSP)
        .then(|| instruction.memory_displacement32() as usize)
}

/// Refuses a function unless every upper half that matters is whole.
pub fn check(instructions: &[Instruction]) -> Result<(), Refusal> {
    // What is whole at each branch's target, on all the paths so far. That only ever shrinks, so the first
    // fault is a real one, and the sweeps come to an end.
    let mut arrivals: FxHashMap<u64, Whole> = FxHashMap::default();
    loop {
        let (mut state, mut is_settled) = (Some(Whole::default()), true);
        for instruction in instructions {
            if let Some(arriving) = arrivals.get(&instruction.ip()) {
                state.get_or_insert_with(|| arriving.clone()).meet(arriving);
            }
            let Some(whole) = &mut state else { continue };
            whole.step(instruction)?;
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                let (target, mut is_new) = (instruction.near_branch_target(), false);
                let known = arrivals.entry(target).or_insert_with(|| {
                    is_new = true;
                    whole.clone()
                });
                let has_changed = known.meet(whole) || is_new;
                is_settled &= !has_changed || target > instruction.ip();
            }
            if matches!(flow, FlowControl::UnconditionalBranch | FlowControl::Return | FlowControl::Exception)
            {
                state = None;
            }
        }
        if is_settled {
            return Ok(());
        }
    }
}
