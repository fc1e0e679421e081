//! Tests a checked value wherever it is computed, and only where it is a real element.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::{Checked, ValueId};
use hotfuse_ir::loops::Reg;

use super::site::Site;
use super::space::Position;

/// Makes the check at one position. `operands` are the registers of [`Checked::operands`].
pub(super) fn check(
    site: &mut Site,
    id: ValueId,
    checked: &Checked,
    position: Position,
    operands: [Reg; 4],
) -> Reg {
    let [passed, holds, value, bound] = operands;
    if !site.code.target.makes_optional_checks && !checked.check.is_required {
        return passed;
    }
    // Other lanes that hold the same element may have read it after an in-place store overwrote it.
    let first = site.first_holder(site.map.kernel[id].axes, site.map.axes_of(id), None, position);
    let counts = first.and(&site.instance(&checked.valid.and(&checked.needed), position));
    let operands = [site.code.test(&counts), site.code.apply(ScalarOp::Not, &[holds])];
    let fails = site.code.apply(ScalarOp::And, &operands);
    site.code.check(&checked.check, [fails, value, bound], site.floor());
    passed
}
