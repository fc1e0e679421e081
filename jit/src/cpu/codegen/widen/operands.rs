//! Folds a load into the one instruction that uses it.
//!
//! Cranelift loads each constant and each spilled value with an instruction of its own, which in a long body is up to a tenth
//! of all. This runs on the 128-bit code, after register allocation.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far after a load its user is looked for.
const WINDOW: usize = 24;

/// A set of vector registers.
type Registers = u16;

/// Rewrites the users, and says for each instruction whether it is a load that is no longer needed.
pub fn fold_loads(instructions: &mut [Instruction]) -> Vec<bool> {
    let targets: Vec<_> = instructions.iter().map(|it| target_of(instructions, it)).collect();
    let mut is_target = vec![false; instructions.len()];
    targets.iter().flatten().for_each(|&target| is_target[target] = true);
    let live = live_after(instructions, &targets);

    let mut is_folded = vec![false; instructions.len()];
    for number in 0..instructions.len() {
        let load = instructions[number];
        if !is_load(&load) {
            continue;
        }
        let loaded = set_of(load.op0_register());
        for later in (number + 1..instructions.len()).take(WINDOW).take_while(|&later| !is_target[later]) {
            let user = &mut instructions[later];
            if reads(user) & loaded != 0 {
                let is_last = (live[later] & !writes(user)) & loaded == 0;
                if let Some(folded) = with_operand(user, &load).filter(|_| is_last) {
                    (*user, is_folded[number]) = (folded, true);
                }
                break;
            }
            if writes(user) & loaded != 0 || !can_pass(&load, user) {
                break;
            }
        }
    }
    is_folded
}

fn target_of(instructions: &[Instruction], branch: &Instruction) -> Option<usize> {
    let branches = branch.is_jcc_short_or_near() || branch.is_jmp_short_or_near();
    branches.then(|| instructions.binary_search_by_key(&branch.near_branch_target(), Instruction::ip).ok())?
}

/// For each instruction, the registers that may be read afterwards before they are written.
fn live_after(instructions: &[Instruction], targets: &[Option<usize>]) -> Vec<Registers> {
    let effects: Vec<_> = instructions.iter().map(|it| (reads(it), writes(it), it.flow_control())).collect();
    let (mut before, mut after) = (vec![0; effects.len() + 1], vec![0; effects.len()]);
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (number, &(reads, writes, flow)) in effects.iter().enumerate().rev() {
            let ends = matches!(flow, FlowControl::Return | FlowControl::UnconditionalBranch);
            let next = if ends { 0 } else { before[number + 1] };
            after[number] = next | targets[number].map_or(0, |target| before[target]);
            let live = after[number] & !writes | reads;
            has_grown |= std::mem::replace(&mut before[number], live) != live;
        }
    }
    after
}

fn set_of(register: Register) -> Registers {
    if register.is_xmm() { 1 << register.number() } else { 0 }
}

/// Whether an instruction reads its first operand. Of those that widening accepts, the others only write it.
fn reads_first(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Vptest | Vfmadd132ps | Vfmadd132pd | Vfmadd213ps | Vfmadd213pd)
}

fn reads(instruction: &Instruction) -> Registers {
    let operands = u32::from(!reads_first(instruction))..instruction.op_count();
    operands.fold(0, |set, operand| set | set_of(instruction.op_register(operand)))
}

fn writes(instruction: &Instruction) -> Registers {
    if instruction.mnemonic() == Mnemonic::Vptest { 0 } else { set_of(instruction.op0_register()) }
}

fn is_load(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Vmovups | Vmovupd | Vmovdqu) && instruction.op1_kind() == OpKind::Memory
}

/// Whether a load gives the same value after another instruction as before it.
fn can_pass(load: &Instruction, other: &Instruction) -> bool {
    let (base, to) = (load.memory_base(), other.op0_register());
    let may_overwrite = other.op0_kind() == OpKind::Memory
        && match (base, other.memory_base()) {
            (Register::RIP, _) => false,
            (Register::RSP, Register::RSP) => {
                load.memory_displacement64().abs_diff(other.memory_displacement64()) < 16
            }
            // The stack holds only spills, and no pointer reaches them.
            (Register::RSP, _) | (_, Register::RSP) => false,
            _ => true,
        };
    // Some scalar instructions write registers that they do not name.
    let is_vector = to.is_xmm() || other.op0_kind() == OpKind::Memory && other.op1_register().is_xmm();
    other.flow_control() == FlowControl::Next
        && !may_overwrite
        && (is_vector || base == Register::RIP || base == Register::RSP && to != Register::RSP)
}

/// The user with the load's address in place of its register, if it has such a form.
fn with_operand(user: &Instruction, load: &Instruction) -> Option<Instruction> {
    use Mnemonic::*;
    let (loaded, mut folded) = (load.op0_register(), *user);
    let commutes = match user.mnemonic() {
        Vaddps | Vaddpd | Vmulps | Vmulpd | Vandps | Vandpd | Vorps | Vorpd | Vxorps | Vxorpd | Vpand
        | Vpor | Vpxor | Vpaddd | Vpaddq | Vpmulld | Vpminsd | Vpmaxsd | Vpcmpeqd | Vpcmpeqq => true,
        Vsubps | Vsubpd | Vdivps | Vdivpd | Vminps | Vminpd | Vmaxps | Vmaxpd | Vcmpps | Vcmppd | Vandnps
        | Vandnpd | Vpandn | Vpsubd | Vpsubq | Vpcmpgtd | Vpcmpgtq | Vblendvps | Vblendvpd | Vpblendvb
        | Vfmadd213ps | Vfmadd213pd => false,
        _ => return None,
    };
    let sources = u32::from(!reads_first(user))..user.op_count();
    if user.op2_kind() != OpKind::Register
        || sources.filter(|&it| user.op_register(it) == loaded).count() != 1
    {
        return None;
    }
    if user.op1_register() == loaded {
        match user.mnemonic() {
            // These multiply by their last operand, and add the one before.
            Vfmadd213ps => folded.set_code(Code::VEX_Vfmadd132ps_xmm_xmm_xmmm128),
            Vfmadd213pd => folded.set_code(Code::VEX_Vfmadd132pd_xmm_xmm_xmmm128),
            _ if commutes => {}
            _ => return None,
        }
        folded.set_op1_register(user.op2_register());
    } else if user.op2_register() != loaded {
        return None;
    }
    folded.set_op2_register(Register::None);
    folded.set_op2_kind(OpKind::Memory);
    folded.set_memory_base(load.memory_base());
    folded.set_memory_index(load.memory_index());
    folded.set_memory_index_scale(load.memory_index_scale());
    folded.set_memory_displ_size(load.memory_displ_size());
    folded.set_memory_displacement64(load.memory_displacement64());
    Some(folded)
}

#[cfg(test)]
mod tests {
    use iced_x86::MemoryOperand;
    use iced_x86::Register::{RAX, RSP, XMM0, XMM1, XMM2};

    use super::*;

    /// Whether a load from `base` into `XMM0` is folded, if these instructions and a return follow it.
    fn folds(base: Register, rest: &[Instruction]) -> bool {
        let load =
            Instruction::with2(Code::VEX_Vmovups_xmm_xmmm128, XMM0, MemoryOperand::with_base(base)).unwrap();
        let mut all = [&[load], rest, &[Instruction::with(Code::Retnq)]].concat();
        all.iter_mut().zip(0..).for_each(|(instruction, address)| instruction.set_ip(address));
        fold_loads(&mut all)[0]
    }

    #[test]
    fn a_load_is_folded_only_into_its_last_user_and_past_nothing_that_changes_it() {
        let apply = |code, a, b| Instruction::with3(code, XMM2, a, b).unwrap();
        let add = apply(Code::VEX_Vaddps_xmm_xmm_xmmm128, XMM0, XMM1);
        let store = |base| {
            Instruction::with2(Code::VEX_Vmovups_xmmm128_xmm, MemoryOperand::with_base(base), XMM1).unwrap()
        };
        let step = Instruction::with2(Code::Add_rm64_imm8, RAX, 16).unwrap();
        let back_to = |target| Instruction::with_branch(Code::Jl_rel32_64, target).unwrap();
        assert!(folds(RAX, &[add]) && folds(RAX, &[store(RSP), add]) && folds(RSP, &[step, store(RAX), add]));
        assert!(folds(RAX, &[add, back_to(0)]));

        assert!(!folds(RAX, &[add, add]) && !folds(RAX, &[add, back_to(1)]));
        assert!(
            !folds(RAX, &[step, add]) && !folds(RAX, &[store(RAX), add]) && !folds(RSP, &[store(RSP), add])
        );
        assert!(!folds(RAX, &[apply(Code::VEX_Vsubps_xmm_xmm_xmmm128, XMM0, XMM1)]));
        assert!(!folds(RAX, &[apply(Code::VEX_Vaddps_xmm_xmm_xmmm128, XMM0, XMM0)]));
    }
}
