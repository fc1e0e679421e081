//! Finds where a batch of loads ends, so that the assembler can be kept from delaying any of them.

use hotfuse_ir::loops::{Inst, Program, Reg, Space, Stmt};

/// A batch of more 32-bit words than this is left to the assembler, since to hold them all would cost resident blocks.
const MOST_WORDS: u64 = 24;
/// The same in a loop, which keeps nothing else of a step.
const MOST_WORDS_IN_LOOP: u64 = 36;
/// So is a batch of more loads than this. Those are a long row's single elements, which take up to 6% longer on an H200 if none
/// may be used before the last has been issued.
const MOST_LOADS: usize = 32;

/// The loads of global memory for which no statement has waited yet.
#[derive(Default)]
pub(super) struct Batch {
    loads: Vec<Reg>,
    words: u64,
}

impl Batch {
    /// Takes the next statement, and says whether it ends a batch that is worth keeping together.
    pub fn ends_at(&mut self, next: &Stmt, program: &Program, is_in_loop: bool) -> bool {
        let Stmt::Let(reg, inst) = next else { return self.end(is_in_loop) };
        let waits = inst.operands().iter().any(|operand| self.loads.contains(operand));
        let ends = waits && self.end(is_in_loop);
        if let Inst::Load(load) = inst
            && load.from.space == Space::Global
        {
            self.loads.push(*reg);
            self.words += (program.dtype_at(&load.from).bytes() * u64::from(load.from.run)).div_ceil(4);
        }
        ends
    }

    fn end(&mut self, is_in_loop: bool) -> bool {
        let Self { loads, words } = std::mem::take(self);
        (2..=MOST_LOADS).contains(&loads.len())
            && words <= if is_in_loop { MOST_WORDS_IN_LOOP } else { MOST_WORDS }
    }
}
