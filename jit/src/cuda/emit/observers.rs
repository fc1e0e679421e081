//! Finds the values of which only a rounded form is ever seen, and which can therefore be computed more roughly.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Cast, Encode, Max, Min, Round, Select};
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use smallvec::{SmallVec, smallvec};

type Seen = SmallVec<[Reg; 4]>;

/// For each register of a half type, whether it goes anywhere but through selects into stores. If not, its rounding is
/// left to the store that packs it in a pair.
pub(super) fn observed(program: &Program) -> Vec<bool> {
    seen_by(program, |stmt, is_seen| match stmt {
        Stmt::Let(reg, Inst::Apply(Select, _)) if !is_seen[reg.0 as usize] => Seen::new(),
        Stmt::Let(_, inst @ Inst::Apply(..)) => inst.operands(),
        Stmt::Var(_, value) | Stmt::Set(_, value) | Stmt::Keep { value, .. } => smallvec![*value],
        // Whatever else takes a half type stores it.
        _ => Seen::new(),
    })
}

/// For each f32 register, whether anything sees more than its sign if it is below 2^-26. A quantiser's quotient is not seen
/// so, and its division need not test the dividend.
pub(super) fn seen_if_tiny(program: &Program) -> Vec<bool> {
    seen_by(program, |stmt, is_seen| match stmt {
        Stmt::Let(_, Inst::Apply(Encode(_) | Round | Cast(DType::F16), _)) => Seen::new(),
        Stmt::Let(_, Inst::Apply(Cast(to), _)) if to.is_int() => Seen::new(),
        Stmt::Let(reg, Inst::Apply(Min | Max, _)) if !is_seen[reg.0 as usize] => Seen::new(),
        Stmt::Let(_, inst) => inst.operands(),
        _ => stmt.registers(),
    })
}

/// For each register, whether a statement `sees` it. That is told what the later statements see.
fn seen_by(program: &Program, sees: fn(&Stmt, &[bool]) -> Seen) -> Vec<bool> {
    fn mark(body: &[Stmt], sees: fn(&Stmt, &[bool]) -> Seen, is_seen: &mut [bool]) {
        for stmt in body.iter().rev() {
            sees(stmt, is_seen).iter().for_each(|reg| is_seen[reg.0 as usize] = true);
            match stmt {
                Stmt::For { body, .. } => mark(body, sees, is_seen),
                Stmt::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|it| mark(it, sees, is_seen))
                }
                _ => {}
            }
        }
    }
    let mut is_seen = vec![false; program.registers.len()];
    mark(&program.body, sees, &mut is_seen);
    is_seen
}
