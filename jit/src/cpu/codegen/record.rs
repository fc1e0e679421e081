//! The record in the workspace that keeps the first check to fail.

use hotfuse_ir::fault::{self, Fault};

const MOST_LANES: usize = 8;

/// A failed check's registers, whole. Picking the lane is left to [`Record::fault`], which keeps the code short.
#[derive(Default)]
#[repr(C)]
pub struct Record {
    pub fails: [u32; MOST_LANES],
    pub values: [u64; MOST_LANES],
    pub bounds: [u64; MOST_LANES],
    /// One more than the check's number, or 0 while none has failed.
    pub check: u64,
}

impl Record {
    /// What was recorded by a program with these checks.
    pub fn fault(&self, checks: &[fault::Check]) -> Option<Fault> {
        let check = &checks[self.check.checked_sub(1)? as usize];
        let lane = self.fails.iter().position(|&fails| fails != 0)?;
        Some(check.fault(self.values[lane], self.bounds[lane]))
    }
}
