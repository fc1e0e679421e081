//! Finds the floats whose sign bit is clear. Those are ordered as their bits are, with NaN the greatest, so
//! one instruction on integers gives their maximum.

use hotfuse_ir::ScalarOp::{Abs, InverseBinade, Max};
use hotfuse_ir::loops::{Inst, Program, Stmt};

/// For each register, whether it is known to be a magnitude.
pub fn find(program: &Program) -> Vec<bool> {
    let mut found = vec![false; program.registers.len()];
    visit(&program.body, &mut found);
    found
}

fn visit(body: &[Stmt], found: &mut [bool]) {
    for stmt in body {
        match stmt {
            Stmt::Let(reg, Inst::Apply(Abs | InverseBinade, _)) => found[reg.0 as usize] = true,
            Stmt::Let(reg, Inst::Apply(Max, operands)) => {
                found[reg.0 as usize] = operands.iter().all(|operand| found[operand.0 as usize]);
            }
            Stmt::For { body, .. } => visit(body, found),
            Stmt::If(_, yes, no) => [yes, no].into_iter().for_each(|branch| visit(branch, found)),
            _ => {}
        }
    }
}
