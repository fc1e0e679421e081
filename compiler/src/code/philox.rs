//! Writes a Philox block in plain integer operations.
//!
//! Equal instructions are shared and hoisted, so the words of one block cost its rounds once, and the keys of the
//! rounds are computed outside all loops.

use hotfuse_ir::ScalarOp::{Add, Cast, Mul, MulHigh, Shr, Xor};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::scalar::philox::{KEY_STEPS, MULTIPLIERS, ROUNDS};
use hotfuse_ir::{DType, Scalar};

use super::Code;

impl Code {
    /// The four i32 words that an i64 counter has under an i64 key.
    pub(super) fn philox(&mut self, counter: Reg, key: Reg) -> [Reg; 4] {
        let ([low, high], mut key, zero) = (self.halves(counter), self.halves(key), self.word(0));
        let mut words = [low, high, zero, zero];
        for round in 0..ROUNDS {
            if round > 0 {
                key = [0, 1].map(|half| {
                    let step = self.word(KEY_STEPS[half]);
                    self.apply(Add, &[key[half], step])
                });
            }
            let [first, second] = [0, 1].map(|half| {
                let factors = [words[2 * (1 - half)], self.word(MULTIPLIERS[1 - half])];
                let (upper, lower) = (self.apply(MulHigh, &factors), self.apply(Mul, &factors));
                let keyed = self.apply(Xor, &[words[2 * half + 1], key[half]]);
                [self.apply(Xor, &[upper, keyed]), lower]
            });
            words = [first[0], first[1], second[0], second[1]];
        }
        words
    }

    fn word(&mut self, bits: u32) -> Reg {
        self.constant(Scalar::from_bits(DType::I32, bits.into()))
    }

    fn halves(&mut self, whole: Reg) -> [Reg; 2] {
        let bits = self.number(32, whole);
        [whole, self.apply(Shr, &[whole, bits])].map(|half| self.apply(Cast(DType::I32), &[half]))
    }
}
