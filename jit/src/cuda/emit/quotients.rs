//! Finds the values that are only rounded to something coarse, as a quantiser's quotients are. Such a division need not
//! test its dividend, since all numbers below 2^-26 give the zero of their sign.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Cast, Encode, Max, Min, Round};
use hotfuse_ir::loops::{Inst, Program, Stmt};

/// For each f32 register, whether anything sees more than the sign of it if it is that small.
pub(super) fn seen_if_tiny(program: &Program) -> Vec<bool> {
    let mut is_seen = vec![false; program.registers.len()];
    mark(&program.body, &mut is_seen);
    is_seen
}

/// Goes backwards, so that the uses of a clamp are known before its operands are looked at.
fn mark(body: &[Stmt], is_seen: &mut [bool]) {
    for stmt in body.iter().rev() {
        let seen = match stmt {
            Stmt::Let(_, Inst::Apply(Encode(_) | Round | Cast(DType::F16), _)) => continue,
            Stmt::Let(_, Inst::Apply(Cast(to), _)) if to.is_int() => continue,
            Stmt::Let(reg, Inst::Apply(Min | Max, _)) if !is_seen[reg.0 as usize] => continue,
            Stmt::Let(_, inst) => inst.operands(),
            _ => stmt.registers(),
        };
        seen.iter().for_each(|reg| is_seen[reg.0 as usize] = true);
        match stmt {
            Stmt::For { body, .. } => mark(body, is_seen),
            Stmt::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|it| mark(it, is_seen)),
            _ => {}
        }
    }
}
