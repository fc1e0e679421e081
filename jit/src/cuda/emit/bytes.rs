//! Converts to the floats of one byte, a word of four at a time.

use hotfuse_ir::loops::{Inst, Reg};
use hotfuse_ir::signed_byte::SignedByte;
use hotfuse_ir::{DType, Scalar, ScalarOp};
use hotfuse_templates::Template;
use rustc_hash::FxHashMap;

use super::Emitter;

/// What is known of the f32 registers that are defined so far, and of the bytes that are made of them.
#[derive(Default)]
pub(super) struct Bytes {
    constants: FxHashMap<Reg, f64>,
    /// The extrema of a value and a constant, each with its operation and those two.
    bounded: FxHashMap<Reg, (ScalarOp, Reg, f64)>,
    /// Each byte with its dtype and its f32.
    encoded: FxHashMap<Reg, (DType, Reg)>,
}

impl Bytes {
    /// Takes note of how an f32 is defined.
    pub fn note(&mut self, reg: Reg, inst: &Inst) {
        match inst {
            Inst::Const(value) => self.constants.extend([(reg, value.to_f64())]),
            Inst::Apply(op @ (ScalarOp::Min | ScalarOp::Max), sides) => {
                let bounded =
                    |side: usize| Some((reg, (*op, sides[1 - side], *self.constants.get(&sides[side])?)));
                self.bounded.extend(bounded(1).or_else(|| bounded(0)));
            }
            _ => {}
        }
    }

    /// The value that a register is a clamp of, if that is to the range of `dtype`. The conversion can do that by itself.
    fn unclamped(&self, reg: Reg, dtype: DType) -> Option<Reg> {
        let greatest = Scalar::from_bits(dtype, SignedByte::of(dtype).greatest()).to_f64();
        let before = |reg: Reg, op: ScalarOp| {
            let bound = if op == ScalarOp::Min { greatest } else { -greatest };
            self.bounded.get(&reg).filter(|it| (it.0, it.2) == (op, bound)).map(|it| it.1)
        };
        let orders = [[ScalarOp::Min, ScalarOp::Max], [ScalarOp::Max, ScalarOp::Min]];
        orders.into_iter().find_map(|[last, first]| before(before(reg, last)?, first))
    }
}

impl Emitter<'_> {
    /// Lets `reg` stand for a float of one byte. It gets no line, since a store converts a whole word of them at once.
    pub(super) fn encode(&mut self, reg: Reg, operand: Reg, to: DType) {
        self.include(Template::Byte);
        self.bytes.encoded.insert(reg, (to, operand));
        self.alias(reg, format!("to_{to}({})", self.name(operand)));
    }

    /// The word of these values, if they are four such floats of one dtype.
    pub(super) fn encoded_word(&self, values: &[Reg]) -> Option<String> {
        let to = self.bytes.encoded.get(<&[Reg; 4]>::try_from(values).ok()?.first()?)?.0;
        let single = |value| self.bytes.encoded.get(value).filter(|it| it.0 == to).map(|it| it.1);
        let singles: Vec<Reg> = values.iter().map(single).collect::<Option<_>>()?;
        let unclamped: Option<Vec<Reg>> = singles.iter().map(|&it| self.bytes.unclamped(it, to)).collect();
        let (helper, operands) = unclamped.map_or(("pack", singles), |it| ("pack_clamped", it));
        Some(format!(
            "{helper}_{to}({})",
            Vec::from_iter(operands.iter().map(|&it| self.name(it))).join(", ")
        ))
    }
}
