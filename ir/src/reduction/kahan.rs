//! Compensated summation, in the manner of Kahan: what each addition loses to rounding is summed apart, and is added
//! back at the end.

use super::Arithmetic;
use crate::ScalarOp::{Add, Select, Sub};
use crate::loops::Reg;

/// Each sum plus its increment, and then each error plus what that addition lost.
pub fn add(code: &mut dyn Arithmetic, sums: &[Reg], errors: &[Reg], increments: &[Reg]) -> Vec<Reg> {
    let mut added: Vec<_> =
        sums.iter().zip(increments).map(|(&sum, &term)| code.apply(Add, &[sum, term])).collect();
    for (place, &error) in errors.iter().enumerate() {
        let lost = two_sum(code, sums[place], increments[place]).1;
        added.push(code.apply(Add, &[error, lost]));
    }
    added
}

/// Dekker's Fast2Sum: a sum, and what its rounding lost. That is exact if the second term is the smaller.
pub fn two_sum(code: &mut dyn Arithmetic, large: Reg, small: Reg) -> (Reg, Reg) {
    let sum = code.apply(Add, &[large, small]);
    let taken = code.apply(Sub, &[sum, large]);
    (sum, code.apply(Sub, &[small, taken]))
}

/// A value plus its rounding error, which means nothing once the value is not finite.
pub fn corrected(code: &mut dyn Arithmetic, value: Reg, error: Reg) -> Reg {
    let (finite, sum) = (code.is_finite(value), code.apply(Add, &[value, error]));
    code.apply(Select, &[finite, sum, value])
}
