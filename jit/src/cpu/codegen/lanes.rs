//! Moves values between lanes.
//!
//! A widened shuffle works on each 128-bit half alone, so whatever crosses halves is a
//! [`Special`](super::special::Special).

use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::builder::Builder;
use super::special::{Special, Unary};
use super::vector::Vector;

/// Picks four 32-bit lanes: 0 to 3 of the first register, and 4 to 7 of the second.
type Pattern = [u8; 4];

const EVENS: Pattern = [0, 2, 4, 6];
const ODDS: Pattern = [1, 3, 5, 7];
const ZIP_LOW: Pattern = [0, 4, 1, 5];
const ZIP_HIGH: Pattern = [2, 6, 3, 7];
const LOW_PAIRS: Pattern = [0, 1, 4, 5];
const HIGH_PAIRS: Pattern = [2, 3, 6, 7];

impl Builder {
    pub fn shuffle(&self, a: Value, b: Value, pattern: Pattern) -> Value {
        self.shuffle_bytes(a, b, pattern.iter().flat_map(|lane| 4 * lane..4 * lane + 4).collect())
    }

    fn shuffle_bytes(&self, a: Value, b: Value, bytes: Vec<u8>) -> Value {
        let (a, b) = (self.bytes(a), self.bytes(b));
        self.with(|at| {
            let mask = at.func.dfg.immediates.push(bytes.into());
            at.ins().shuffle(a, b, mask)
        })
    }

    /// Brings the 16 bits at one place of each lane to this place. The lower ones are at 0.
    fn word_to(&self, place: usize, (lanes, from): (Value, usize)) -> Value {
        let lanes = Vector::new(self, I32X4, [lanes]);
        match (from, place) {
            (0, 1) => lanes << 16,
            (1, 0) => lanes >> 16,
            _ => lanes,
        }
        .part(0)
    }

    /// Moves the upper half of a register to its lower half.
    pub fn upper_half(&self, value: Value) -> Value {
        if self.wide {
            self.special(Unary::UpperHalf, value)
        } else {
            self.shuffle(value, value, [2, 3, 2, 3])
        }
    }

    /// The lower halves of two registers, side by side.
    pub fn join(&self, lower: Value, upper: Value) -> Value {
        if self.wide {
            self.special_of_two(Special::Join, [lower, upper])
        } else {
            self.shuffle(lower, upper, LOW_PAIRS)
        }
    }

    /// A scalar in every lane of its own type.
    pub fn splat(&self, scalar: Value) -> Value {
        let lane = self.type_of(scalar);
        let ty = lane.by(128 / lane.bits()).expect("a lane is at most 64 bits");
        match self.wide && lane.bits() == 64 {
            true => self.special(Unary::Broadcast64, self.with(|at| at.ins().scalar_to_vector(ty, scalar))),
            false => self.with(|at| at.ins().splat(ty, scalar)),
        }
    }

    /// Within each 128 bits, turns registers that hold one run after another into one register for
    /// each element of the runs.
    pub fn deinterleave(&self, runs: &[Value], is_64: bool) -> Vec<Value> {
        let pair = |a, b, patterns: [Pattern; 2]| patterns.map(|pattern| self.shuffle(a, b, pattern));
        let pairs = [LOW_PAIRS, HIGH_PAIRS];
        match *runs {
            [a, b] => pair(a, b, if is_64 { pairs } else { [EVENS, ODDS] }).into(),
            [a, b, c, d] if is_64 => [pair(a, c, pairs), pair(b, d, pairs)].concat(),
            [a, b, c, d] => {
                let [upper, lower] = [pair(a, b, [ZIP_LOW, ZIP_HIGH]), pair(c, d, [ZIP_LOW, ZIP_HIGH])];
                [pair(upper[0], lower[0], pairs), pair(upper[1], lower[1], pairs)].concat()
            }
            _ => runs.into(),
        }
    }

    /// The inverse of [`Self::deinterleave`].
    pub fn interleave(&self, elements: &[Value], is_64: bool) -> Vec<Value> {
        match *elements {
            [a, b] if !is_64 => vec![self.shuffle(a, b, ZIP_LOW), self.shuffle(a, b, ZIP_HIGH)],
            [a, b, c, d] if is_64 => {
                let [first, second] = [[a, b], [c, d]].map(|pair| self.deinterleave(&pair, true));
                vec![first[0], second[0], first[1], second[1]]
            }
            // A square transpose undoes itself.
            _ => self.deinterleave(elements, is_64),
        }
    }
}

impl<'a> Vector<'a> {
    /// In each lane, the upper 16 bits of `self` and then those of `next`.
    pub fn upper_words_with(self, next: Self) -> Self {
        let b = self.builder;
        if !b.features.blend {
            return (self >> 16) | (next & 0xffff_0000);
        }
        let words = || (0..16).map(|byte| if byte % 4 < 2 { byte } else { byte + 16 }).collect();
        let blend = |(&lower, &upper): (&Value, &Value)| {
            // Values that only move need not be unpacked on the way.
            let source = |part| b.unpacked.borrow().get(&part).copied().unwrap_or((part, 1));
            match (source(lower), source(upper)) {
                ((lower, 0), (upper, 1)) if lower == upper => lower,
                (lower, upper) => b.shuffle_bytes(b.word_to(0, lower), b.word_to(1, upper), words()),
            }
        };
        Self::new(b, I32X4, self.parts().iter().zip(next.parts()).map(blend))
    }

    /// The lanes in the opposite order.
    pub fn reversed(self) -> Self {
        let b = self.builder;
        let reverse = |&part: &Value| {
            let halves = b.shuffle(part, part, if self.is_64() { [2, 3, 0, 1] } else { [3, 2, 1, 0] });
            if b.wide { b.special(Unary::Quarters(0b01_00_11_10), halves) } else { halves }
        };
        Self::new(b, self.ty, self.parts().iter().rev().map(reverse))
    }

    /// Swaps the lanes whose numbers differ in one bit.
    pub fn swapped(self, bit: usize) -> Self {
        let (b, bytes) = (self.builder, bit * self.by_width(4, 8));
        let swap = |number: usize| match (self.part(number), bytes) {
            (part, 4) => b.shuffle(part, part, [1, 0, 3, 2]),
            (part, 8) => b.shuffle(part, part, [2, 3, 0, 1]),
            (part, 16) if b.wide => b.special(Unary::Quarters(0b01_00_11_10), part),
            _ => self.part(number ^ (bytes / b.width())),
        };
        Self::new(b, self.ty, (0..self.len()).map(swap))
    }

    /// 32-bit lanes as 64-bit lanes of the same value, in twice the parts.
    pub fn extend(self) -> Self {
        let b = self.builder;
        let halves = self.parts().iter().flat_map(|&part| [part, b.upper_half(part)]);
        match Self::new(b, self.ty, halves) {
            halves if self.is_float() => halves.map(|at, half| at.ins().fvpromote_low(half)),
            halves => halves.map(|at, half| at.ins().swiden_low(half)),
        }
    }

    /// 64-bit lanes as 32-bit lanes, in half the parts: floats round, and integers wrap.
    pub fn narrow(self) -> Self {
        let b = self.builder;
        let pairs = (0..self.len().div_ceil(2)).map(|pair| (2 * pair, 2 * pair + 1));
        if self.ty == F64X2 {
            let halves = self.map(|at, part| at.ins().fvdemote(part));
            return Self::new(b, F32X4, pairs.map(|(low, high)| b.join(halves.part(low), halves.part(high))));
        }
        let evens = pairs.map(|(low, high)| b.shuffle(self.part(low), self.part(high), EVENS));
        let in_order = |part| if b.wide { b.special(Unary::Quarters(0b11_01_10_00), part) } else { part };
        Self::new(b, I32X4, evens.map(in_order))
    }

    /// Combines all lanes, each with the one half the vector away, and so on: the same order at any
    /// width of register. The result is one part, with equal lanes.
    pub fn reduce(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        let b = self.builder;
        while self.len() > 1 {
            self = combine(self.slice(0..self.len() / 2), self.slice(self.len() / 2..self.len()));
        }
        let moved = |part| Self::new(b, self.ty, [part]);
        let mut all = self;
        if b.wide {
            all = combine(all, moved(b.upper_half(all.part(0))));
        }
        all = combine(all, moved(b.shuffle(all.part(0), all.part(0), [2, 3, 2, 3])));
        if !self.is_64() {
            all = combine(all, moved(b.shuffle(all.part(0), all.part(0), [1, 1, 1, 1])));
        }
        let floats = all.as_float();
        moved(b.splat(b.with(|at| at.ins().extractlane(floats.part(0), 0))))
    }

    /// The bits of the first lane, sign-extended to 64.
    pub fn first_lane(self) -> Value {
        let ints = self.slice(0..1).as_int();
        self.builder.with(|at| {
            let lane = at.ins().extractlane(ints.part(0), 0);
            if ints.ty == I64X2 { lane } else { at.ins().sextend(I64, lane) }
        })
    }
}
