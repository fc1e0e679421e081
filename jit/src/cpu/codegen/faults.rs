//! Checks, and the record in the workspace that keeps the first one to fail.

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use hotfuse_ir::fault::{self, Fault};
use hotfuse_ir::loops::{Check, Reg};

use super::emit::{Emitter, workspace_layout};

const MOST_LANES: usize = 8;

/// A failed check's registers, whole. Picking the lane is left to [`Record::fault`], which keeps the code short.
#[derive(Default)]
#[repr(C)]
pub struct Record {
    fails: [u32; MOST_LANES],
    values: [u64; MOST_LANES],
    bounds: [u64; MOST_LANES],
    /// One more than the check's number, or 0 while none has failed.
    check: u64,
}

impl Record {
    /// What was recorded by a program with these checks.
    pub fn fault(&self, checks: &[fault::Check]) -> Option<Fault> {
        let check = &checks[self.check.checked_sub(1)? as usize];
        let lane = self.fails.iter().position(|&fails| fails != 0)?;
        Some(check.fault(self.values[lane], self.bounds[lane]))
    }
}

impl Emitter<'_> {
    /// `Stmt::Check`. All but the test is out of line, and calls nothing, so no register is spilled for it.
    pub fn check(&self, check: &Check) {
        let b = self.builder;
        let passes = match self.program.type_of(check.fails).vector {
            true => self.held(check.fails).lanes.none(),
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
