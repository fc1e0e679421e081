//! Checks: a test in line, and cold code that fills in the [`Record`].

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use hotfuse_ir::loops::{Check, Reg};

use super::emit::{Emitter, workspace_layout};
use super::record::Record;

impl Emitter<'_> {
    /// `Stmt::Check`. All but the test is out of line, and calls nothing, so no register is spilled for it.
    pub fn check(&self, check: &Check) {
        let b = self.builder;
        let passes = match self.program.type_of(check.fails).vector {
            true => self.held(check.fails).tested().none(),
            false => {
                let fails = self.word(check.fails);
                b.with(|at| at.ins().icmp_imm_u(IntCC::Equal, fails, 0))
            }
        };
        let field =
            |offset: usize| b.scratch.plus(workspace_layout(self.program).record as i64 + offset as i64);
        let keep = |reg: Reg, lane_bytes: usize, offset: usize| {
            let parts = lane_bytes * self.program.lanes as usize / b.width();
            self.held(reg).lanes.slice(0..parts).store(field(offset));
        };
        b.either(passes, Vec::new, || {
            let earlier = b.load(I64, field(offset_of!(Record, check)));
            b.only_if(b.compare(IntCC::Equal, earlier, b.int(0)), || {
                keep(check.fails, 4, offset_of!(Record, fails));
                keep(check.value, 8, offset_of!(Record, values));
                keep(check.bound, 8, offset_of!(Record, bounds));
                b.store(b.int(check.number as i64 + 1), field(offset_of!(Record, check)));
            });
            Vec::new()
        });
    }
}
