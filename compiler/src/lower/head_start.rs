//! Moves a program's first loads of inputs ahead of its wait for the launch before it. After a finisher or another small
//! launch, the first wave of blocks then has its data by the time that it may begin.

use hotfuse_ir::launch::{Launch, Slot};
use hotfuse_ir::loops::{Inst, Load, Space, Stmt};
use rustc_hash::FxHashSet;

/// Puts those loads and their addresses first, and counts them.
pub(crate) fn give(Launch { program, buffers, .. }: &mut Launch) {
    let is_of_input = |inst: &Inst| {
        matches!(inst, Inst::Load(Load { from, .. })
            if from.space == Space::Global && matches!(buffers[from.buffer], Slot::Input(_)))
    };
    // The definitions that need nothing but the launch's numbers.
    let (mut known, mut ready) = (FxHashSet::default(), Vec::new());
    for stmt in &program.body {
        let Stmt::Let(reg, inst) = stmt else { break };
        let operands = inst.operands();
        if operands.iter().all(|operand| known.contains(operand)) {
            use Inst::{Apply, Arg, Block, Const, Lane, Scale};
            known.extend(
                matches!(inst, Const(_) | Arg(_) | Block | Lane | Apply(..) | Scale { .. }).then_some(*reg),
            );
            ready.push((*reg, is_of_input(inst), operands));
        }
    }
    let mut early = FxHashSet::default();
    for (reg, is_load, operands) in ready.into_iter().rev() {
        if is_load || early.contains(&reg) {
            early.extend(operands.into_iter().chain([reg]));
        }
    }
    program.body.sort_by_key(|stmt| !matches!(stmt, Stmt::Let(reg, _) if early.contains(reg)));
    program.head_start = early.len();
}
