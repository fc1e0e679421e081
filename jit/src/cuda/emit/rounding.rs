//! Finds the casts to half types whose rounding can be left to the store that packs them in pairs.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};

/// For each register of a half type, whether it goes anywhere but through selects into stores.
pub(super) fn observed(program: &Program) -> Vec<bool> {
    let mut observed = vec![false; program.registers.len()];
    mark(&program.body, &mut observed);
    observed
}

/// Goes backwards, so that a select's own uses are known before its operands are looked at.
fn mark(body: &[Stmt], observed: &mut [bool]) {
    for stmt in body.iter().rev() {
        let seen: &[Reg] = match stmt {
            Stmt::Let(reg, Inst::Apply(ScalarOp::Select, _)) if !observed[reg.0 as usize] => &[],
            Stmt::Let(_, Inst::Apply(_, operands)) => operands,
            Stmt::Var(_, value) | Stmt::Set(_, value) | Stmt::Keep { value, .. } => {
                std::slice::from_ref(value)
            }
            Stmt::For { body, .. } => {
                mark(body, observed);
                &[]
            }
            Stmt::If(_, then, otherwise) => {
                mark(then, observed);
                mark(otherwise, observed);
                &[]
            }
            // Whatever else takes a half type stores it.
            _ => &[],
        };
        seen.iter().for_each(|reg| observed[reg.0 as usize] = true);
    }
}
