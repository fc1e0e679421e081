//! The divisions in a kernel's indices, and the tiles that make them go away.

use super::Kernel;
use crate::index::{Atom, Index, gcd};

impl Kernel {
    /// How many neighbours along an axis make its divisions go away, as the stride of a pool does in
    /// its gradient. It is 1 if that is more than `most`.
    pub fn period(&self, axis: usize, most: u32) -> u32 {
        let period = self.divisions(axis).into_iter().fold(1_i64, |period, (step, divisor)| {
            let own = divisor / gcd(divisor, step);
            (period / gcd(period, own)).saturating_mul(own)
        });
        u32::try_from(period).ok().filter(|&period| period <= most).unwrap_or(1)
    }

    /// Each division of an axis: what a step along the axis adds to its dividend, and its divisor.
    pub fn divisions(&self, axis: usize) -> Vec<(i64, i64)> {
        let mut divisions = Vec::new();
        for index in self.indices() {
            index.walk(&mut |part: &Index| {
                for (atom, _) in part.terms() {
                    if let Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) = atom {
                        divisions.push((dividend.coefficient(axis), *divisor));
                    }
                }
            });
        }
        divisions.retain(|&(step, _)| step != 0);
        divisions
    }
}
