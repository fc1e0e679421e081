//! Rounds an f32 to a signed float of one byte, in plain operations.

use hotfuse_ir::ScalarOp::{Add, And, Bitcast, Cast, Fma, Max, Min, Ne, Or, Select, Shr};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::signed_byte::SignedByte;
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::Code;

impl Code {
    pub(super) fn encode(&mut self, x: Reg, to: DType) -> Reg {
        let (format @ SignedByte { shift, overflow, .. }, bits) =
            (SignedByte::of(to), self.apply(Bitcast, &[x]));
        let least = format.rebias() + (1 << 23);
        let size = self
            .with_numbers(bits, [(And, SignedByte::MAGNITUDE), (Min, (overflow << shift) + format.rebias())]);
        let binade = self.with_numbers(size, [(And, SignedByte::EXPONENT), (Max, least)]);

        // Next to a number 2^shift times as great, f32 values are as far apart as ours, so the sum rounds and its
        // last bits count the steps. They start from an even offset, which cancels the exponent's bias below.
        let offset = (-(least >> shift)).rem_euclid(256) as f64 * f64::from(f32::EPSILON);
        let factor = self.constant(Scalar::float(DType::F32, f64::from(1 << shift) * (1.0 + offset)));
        let [power, value] = [binade, size].map(|bits| self.apply(Bitcast, &[bits]));
        let sum = self.apply(Fma, &[power, factor, value]);
        let parts = [self.apply(Bitcast, &[sum]), self.with_numbers(binade, [(Shr, shift)])];
        let mut code = self.apply(Add, &parts);
        if overflow != SignedByte::NAN {
            let choice = [self.apply(Ne, &[x, x]), self.number(SignedByte::NAN, code), code];
            code = self.apply(Select, &choice);
        }
        let sign = self.with_numbers(bits, [(Shr, 24), (And, 0x80)]);
        let code = self.apply(Or, &[code, sign]);
        self.apply(Cast(DType::U8), &[code])
    }

    fn with_numbers<const N: usize>(&mut self, first: Reg, steps: [(ScalarOp, i64); N]) -> Reg {
        steps.into_iter().fold(first, |value, (op, number)| {
            let number = self.number(number, value);
            self.apply(op, &[value, number])
        })
    }
}
