//! Keeps negations out of integer extrema.
//!
//! For sm_90 and sm_100, NVIDIA's assembler joins two minima or maxima into one instruction of three operands, and drops the
//! sign of a negated one: `max(max(-a, b), c)` becomes `max(a, b, c)`. The compilers make negations of other arithmetic too,
//! so any operand that comes from arithmetic passes through a step that they cannot see through.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::loops::{Inst, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

/// What is known of the registers that are defined so far.
#[derive(Default)]
pub(super) struct Extrema {
    /// Those that no compiler can turn into a negation.
    plain: FxHashSet<Reg>,
    /// The operands of each ordered comparison.
    compared: FxHashMap<Reg, [Reg; 2]>,
}

impl Extrema {
    /// Takes note of a register's definition.
    pub fn note(&mut self, reg: Reg, inst: &Inst) {
        use ScalarOp::*;
        let is_plain = match inst {
            Inst::Apply(Lt | Le, operands) => {
                self.compared.insert(reg, [operands[0], operands[1]]);
                true
            }
            Inst::Apply(Not, operands) if self.compared.contains_key(&operands[0]) => {
                self.compared.insert(reg, self.compared[&operands[0]]);
                true
            }
            Inst::Apply(Min | Max | Eq | Ne, _) => true,
            Inst::Apply(Select, operands) => operands[1..].iter().all(|arm| self.plain.contains(arm)),
            Inst::Apply(Cast(_), operands) => self.plain.contains(&operands[0]),
            Inst::Apply(..) | Inst::Get(_) | Inst::Kept(..) => false,
            _ => true,
        };
        if is_plain {
            self.plain.insert(reg);
        }
    }

    /// Whether this operand of an operation on integers must be hidden. A select of what it compares is an extremum too.
    pub fn must_hide(&self, op: ScalarOp, operands: &[Reg], operand: Reg) -> bool {
        let is_extreme = match op {
            ScalarOp::Min | ScalarOp::Max => true,
            ScalarOp::Select => self.compared.get(&operands[0]).is_some_and(|pair| pair.contains(&operand)),
            _ => false,
        };
        is_extreme && !self.plain.contains(&operand)
    }
}
