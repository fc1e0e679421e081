//! Tests a checked value wherever it is computed, and only where it is a real element.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::{Checked, ValueId};
use hotfuse_ir::loops::Reg;

use super::nest::Nest;
use super::space::Position;

impl Nest<'_> {
    /// Makes the check at one position. `operands` are the registers of [`Checked::operands`].
    pub fn check(&mut self, id: ValueId, checked: &Checked, position: Position, operands: [Reg; 4]) -> Reg {
        let [passed, holds, value, bound] = operands;
        if !self.code.target.makes_optional_checks && !checked.check.is_required {
            return passed;
        }
        // Other lanes that hold the same element may have read it after an in-place store overwrote it.
        let first = self.first_holder(self.kernel[id].axes, self.axes_of(id), None, position);
        let counts = first.and(&self.instance(&checked.valid.and(&checked.needed), position));
        let operands = [self.code.test(&counts), self.code.apply(ScalarOp::Not, &[holds])];
        let fails = self.code.apply(ScalarOp::And, &operands);
        self.code.check(&checked.check, [fails, value, bound], self.floor());
        passed
    }
}
