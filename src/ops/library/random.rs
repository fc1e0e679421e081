//! Random draws. Each value is a pure function of a key and of its row-major position, so it does not matter which
//! kernel computes it, or how often: a gradient draws its mask again.
//!
//! A key stands for an endless list of 32-bit words, four from each Philox block.

use std::f64::consts::TAU;

use hotfuse_ir::{DType, Scalar, ScalarOp};

use crate::error::ensure;
use crate::ops::axes;
use crate::ops::promote::require_float;
use crate::trace::keys::next_key;
use crate::trace::tape::default_float;
use crate::trace::{Extent, Shape, Term, Var};
use crate::{Expr, Result};

const WORD_VALUES: f64 = (1_u64 << 32) as f64;

/// Up to this many integers, one word picks any with a chance that is right to one part in 4,096.
const FEW_INTEGERS: i64 = 1 << 20;

operations! {
    /// Uniform from 0 up to but not including 1, in f32 by default.
    pub fn rand(size: Ints) Rand[; dtype: DType, key: Number] -> Expr {
        Draw::new(&axes::shape(&size)?, key)?.uniform(dtype.unwrap_or(default_float()))?
    }

    /// Normal, with mean 0 and variance 1, in f32 by default.
    pub fn randn(size: Ints) Randn[; dtype: DType, key: Number] -> Expr {
        Draw::new(&axes::shape(&size)?, key)?.normal(dtype.unwrap_or(default_float()))?
    }

    /// Integers from `low` up to but not including `high`, in i64 by default. In text and Python, `low` may be left out.
    pub fn randint(low: Int, high: Int, size: Ints) Randint[; dtype: DType, key: Number] -> Expr {
        Draw::new(&axes::shape(&size)?, key)?.integers(low, high, dtype.unwrap_or(DType::I64))?
    }

    /// `rand` in the shape of `input`, and by default its dtype.
    pub fn rand_like(input: Expr) RandLike[; dtype: DType, key: Number] -> Expr {
        Draw::new(&input.shape(), key)?.uniform(dtype.unwrap_or(input.dtype()))?
    }

    /// `randn` in the shape of `input`, and by default its dtype.
    pub fn randn_like(input: Expr) RandnLike[; dtype: DType, key: Number] -> Expr {
        Draw::new(&input.shape(), key)?.normal(dtype.unwrap_or(input.dtype()))?
    }

    /// `randint` in the shape of `input`, and by default its dtype.
    pub fn randint_like(input: Expr, low: Int, high: Int) RandintLike[; dtype: DType, key: Number] -> Expr {
        Draw::new(&input.shape(), key)?.integers(low, high, dtype.unwrap_or(input.dtype()))?
    }

    /// 1 with the probability in `input`, or else with `p`, and otherwise 0.
    pub fn bernoulli(input: Expr) Bernoulli[p: Number; key: Number] -> Expr {
        let draw = Draw::new(&input.shape(), key)?;
        match p {
            Some(p) => draw.happens(probability(p)?),
            None => {
                require_float(input.dtype())?;
                let chance = probabilities(input.wide().detach());
                draw.uniform(chance.dtype())?.lt(chance)
            }
        }
        .cast(input.dtype())
    }

    /// Multiplies each element by 0 with the probability `p`, and otherwise by `1 / (1 - p)`.
    pub fn dropout(input: Expr) Dropout[p: Number = 0.5, training: Flag = true, inplace: Refused = false; key: Number] -> Expr {
        let is_idle = !training || input.is_empty() || p.known().is_some_and(|p| p.to_f64() == 0.0);
        let p = probability(p)?;
        if is_idle {
            input
        } else {
            require_float(input.dtype())?;
            let (x, draw) = (input.wide(), Draw::new(&input.shape(), key)?);
            let drops = if input.dtype().is_half() { draw.happens_roughly(p) } else { draw.happens(p) };
            let scale = (1.0 / (1.0 - p.when(p.lt(1), 0))).cast(x.dtype());
            (x * scale.unless(drops, 0)).cast(input.dtype())
        }
    }

    /// `cast` to one of the two nearest values, each with the probability that makes the mean exact.
    pub fn stochastic_round(input: Expr, dtype: DType) StochasticRound[; key: Number] -> Expr {
        require_float(input.dtype())?;
        ensure!(dtype != DType::Bool, DType, "there is no rounding to bool; use `bernoulli`");
        let (x, draw) = (input.wide(), Draw::new(&input.shape(), key)?);
        draw.rounded(x.detach(), dtype)?.with_gradient([x], |g| [g]).cast(dtype)
    }
}

const NO_PROBABILITY: &str = "a probability must be from 0 to 1, not {}";

/// A number from 0 to 1, as an f64.
fn probability(p: Var) -> Result<Var> {
    Ok(p.required(|p, most| p.ge(0) & p.le(most), NO_PROBABILITY, 1.0)?.cast(DType::F64))
}

/// The same floats, with a fault wherever one is not from 0 to 1.
pub(super) fn probabilities(p: Var) -> Var {
    p.checked(p.ge(0) & p.le(1), NO_PROBABILITY, p.cast(DType::F64), 0)
}

/// The bits of a float's significand.
fn digits(dtype: DType) -> i64 {
    dtype.float_format().map_or(0, |format| 1 - format.epsilon.log2() as i64)
}

/// The sine of up to a quarter of a turn, by its series.
fn sine_of_turns(turns: Var) -> Var {
    let (count, square) = (if turns.dtype() == DType::F64 { 11 } else { 6 }, turns * turns);
    let term =
        |number: i32| (1..=number).fold(TAU, |term, n| term * -TAU * TAU / f64::from(2 * n * (2 * n + 1)));
    (0..count - 1).rfold(term(count - 1).beside(turns), |sum, number| sum.fma(square, term(number))) * turns
}

/// The randomness of one tensor.
struct Draw {
    key: Var,
    /// The row-major position of each element, as an i64.
    position: Var,
}

impl Draw {
    fn new(shape: &Shape, key: Option<Var>) -> Result<Self> {
        let key = key.map_or_else(next_key, Ok)?;
        ensure!(key.dtype().is_int(), DType, "`key` must be an integer, not {key}");
        let count: Extent = shape.iter().copied().product();
        Ok(Self { key: key.cast(DType::I64), position: Var::iota(DType::I64, &[count], 0).reshape(shape) })
    }

    /// The word of each number.
    fn word(&self, number: Var) -> Var {
        self.shared_word(number, 1)
    }

    /// The same where so many numbers in a row share a word. A lane that holds all of a block's computes it once, and no
    /// select is left.
    fn shared_word(&self, number: Var, sharing: i64) -> Var {
        let (block, place) = (number / (4 * sharing), number % (4 * sharing));
        let [a, b, c, d] = [0, 1, 2, 3].map(|word| Var::apply(ScalarOp::Philox(word), &[block, self.key]));
        a.when(place.lt(sharing), b).when(place.lt(2 * sharing), c.when(place.lt(3 * sharing), d))
    }

    /// The i64 of each number, from two words of which the first is the lower.
    fn long_word(&self, number: Var) -> Var {
        let [low, high] = [0, 1].map(|half| self.word(number * 2 + half).cast(DType::I64));
        high << 32 | low & 0xffff_ffff
    }

    /// The fraction of each number: as many of its word's upper bits as `dtype` has, in the dtype that computes it.
    fn fraction(&self, number: Var, dtype: DType) -> Var {
        let bits = if dtype == DType::F64 { self.long_word(number) } else { self.word(number) };
        let (width, digits) = (8 * bits.dtype().bytes() as i64, digits(dtype));
        let steps = 1_i64 << digits;
        (bits >> (width - digits) & (steps - 1)).cast(dtype.computed_in()) / steps as f64
    }

    fn uniform(&self, dtype: DType) -> Result<Var> {
        require_float(dtype)?;
        Ok(self.fraction(self.position, dtype).cast(dtype))
    }

    /// The Box-Muller transform: two neighbours share a radius and an angle.
    fn normal(&self, dtype: DType) -> Result<Var> {
        require_float(dtype)?;
        let (wide, first) = (dtype.computed_in(), self.position / 2 * 2);
        let radius = ((1.0 - self.fraction(first, wide)).log() * -2.0).sqrt();
        // In turns, the cosine's angle and the sine's are folded to within a quarter of zero, which is exact.
        let angle = self.fraction(first + 1, wide) - 0.5;
        let rest = 0.25 - angle.abs();
        let folded = rest.when((self.position % 2).lt(1), (0.25 - rest.abs()).copysign(angle));
        Ok((radius * sine_of_turns(folded)).cast(dtype))
    }

    fn integers(&self, low: i64, high: i64, dtype: DType) -> Result<Var> {
        ensure!(low < high, Argument, "`low` must be below `high`, and they are {low} and {high}");
        let (least, most) = dtype.int_range().unwrap_or((-1 << digits(dtype), 1 << digits(dtype)));
        let fits = least <= low && high - 1 <= most;
        ensure!(fits, Argument, "{dtype} does not hold every integer from {low} up to {high}");
        let count = high.wrapping_sub(low);
        let offset = if count < 0 {
            // It is 2^63 or more as an unsigned number, so a remainder takes one subtraction at most.
            let bits = self.long_word(self.position);
            bits.when((bits ^ i64::MIN).lt(count ^ i64::MIN), bits - count)
        } else if count <= FEW_INTEGERS {
            let word = self.word(self.position);
            Var::apply(ScalarOp::MulHigh, &[word, count.beside(word)]).cast(DType::I64)
        } else {
            // The remainder of the unsigned number, which is twice its upper 63 bits plus its last.
            let bits = self.long_word(self.position);
            let twice = (bits >> 1 & i64::MAX) % count * 2 + (bits & 1);
            twice.when(twice.ge(0) & twice.lt(count), twice - count)
        };
        Ok((offset + low).cast(dtype))
    }

    /// True with the probability `p`, a 0-d f64. Each element costs one comparison of integers.
    fn happens(&self, p: Var) -> Var {
        let bound = ((p * WORD_VALUES).round() - WORD_VALUES / 2.0).cast(DType::I32);
        self.word(self.position).lt(bound) | p.ge(1)
    }

    /// The same with `p` rounded to 16 bits, so that two neighbours share a word: the first takes its lower half.
    fn happens_roughly(&self, p: Var) -> Var {
        const HALF_VALUES: f64 = (1 << 16) as f64;
        let bound = ((p * HALF_VALUES).round() * HALF_VALUES - WORD_VALUES / 2.0).cast(DType::I32);
        let word = self.shared_word(self.position, 2);
        (word << 16).when((self.position % 2).lt(1), word).lt(bound) | p.ge(1)
    }

    /// An f32 or f64 as one of the two nearest values that `dtype` has, in its own dtype.
    fn rounded(&self, x: Var, dtype: DType) -> Result<Var> {
        if (x.dtype(), dtype) == (DType::F32, DType::BF16) {
            let carried = x.bitcast() + (self.word(self.position) & 0xffff);
            return Ok((carried & !0xffff).bitcast().unless(x.is_nan(), x));
        }
        let spacing = match dtype.float_format() {
            Some(_) if dtype.bytes() >= x.dtype().bytes() => return Ok(x),
            Some(format) => {
                let exponent = Scalar::highest(x.dtype()).bits() as i64;
                (x.bitcast() & exponent).bitcast().max(format.least_normal) * format.epsilon
            }
            None => 1.beside(x),
        };
        let steps = x.abs() / spacing;
        let rises = self.uniform(x.dtype())?.lt(steps - steps.floor());
        let chosen = (steps.floor() + rises.cast(x.dtype())) * spacing;
        Ok(chosen.copysign(x).when(x.abs().lt(f64::INFINITY), x))
    }
}
