//! How each dtype is held in vector lanes, and the casts between dtypes.
//!
//! Everything narrower than 64 bits takes a 32-bit lane: an integer as its value, a bool as a mask, and a
//! half as its value in f32.

use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I16X8, I32X4, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::{DType, Scalar};

use super::builder::Builder;
use super::special::Unary;
use super::vector::{Operand, Vector};

/// The type of the registers that hold a dtype.
pub fn held_as(dtype: DType) -> Type {
    match dtype {
        DType::Bool | DType::U8 | DType::I8 | DType::I16 | DType::I32 => I32X4,
        DType::I64 => I64X2,
        DType::F16 | DType::BF16 | DType::F32 => F32X4,
        DType::F64 => F64X2,
        _ => unreachable!("{dtype} is carried"),
    }
}

/// The bits of a lane that holds this value.
pub fn lane_bits(value: Scalar) -> u64 {
    match value.dtype() {
        DType::Bool => value.bits().wrapping_neg(),
        DType::I8 | DType::I16 => value.to_i64() as u64,
        DType::BF16 => value.bits() << 16,
        DType::F16 => value.cast(DType::F32).bits(),
        _ => value.bits(),
    }
}

/// The lanes of a register, with a second form of them that saves a later use some work. Cranelift
/// drops whichever form is not used.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub lanes: Vector<'a>,
    /// For an f16, the unrounded lanes, which [`encode`] to the same bits. For a bool, the mask in 64-bit lanes.
    pub twin: Option<Vector<'a>>,
}

impl<'a> From<Vector<'a>> for Held<'a> {
    fn from(lanes: Vector<'a>) -> Self {
        Self { lanes, twin: None }
    }
}

impl<'a> Held<'a> {
    /// A bool, from a mask of either width.
    pub fn mask(mask: Vector<'a>) -> Self {
        if mask.is_64() { Self { lanes: mask.narrow(), twin: Some(mask) } } else { mask.into() }
    }

    /// A bool, as a mask for lanes of this type.
    pub fn mask_for(self, ty: Type) -> Vector<'a> {
        if ty.lane_bits() == 64 { self.twin.unwrap_or_else(|| self.lanes.extend()) } else { self.lanes }
    }

    /// The cheapest form of a bool to test as a whole.
    pub fn tested(self) -> Vector<'a> {
        self.twin.unwrap_or(self.lanes)
    }

    /// The cheapest lanes to store.
    pub fn stored(self, dtype: DType) -> Vector<'a> {
        self.twin.filter(|_| dtype == DType::F16).unwrap_or(self.lanes)
    }
}

/// `ScalarOp::Cast`. `short_nans` promises that the lower 16 bits of an f32 NaN are zero.
pub fn cast(value: Held<'_>, from: DType, to: DType, short_nans: bool) -> Held<'_> {
    let x = value.lanes;
    let lanes = match (from, to) {
        _ if from == to => return value,
        (_, DType::Bool) => return Held::mask(x.ne(0)),
        (DType::Bool, _) => {
            let one = Vector::constant(x.builder, held_as(to), lane_bits(Scalar::int(to, 1)));
            one & value.mask_for(one.ty)
        }
        (_, DType::F16) => return round_to_f16(cast(value, from, DType::F32, false).lanes),
        (_, DType::BF16) => round_to_bf16(cast(value, from, DType::F32, false).lanes, short_nans),
        (DType::F64, DType::F32) => x.narrow(),
        (DType::F64, DType::I64) => f64_to_i64(x),
        (DType::F64, _) => {
            saturate(whole_to_i32(x.clear(x.is_nan()).at_least(-TWO_31).at_most(TWO_31 - 1.0)), to)
        }
        (DType::I64, DType::F64) => i64_to_f64(x),
        (DType::I64, DType::F32) => i64_to_f64(round_to_odd(x)).narrow(),
        (DType::I64, _) => wrap(x.narrow(), to),
        (_, DType::I64) if from.is_float() => f32_to_i64(x),
        (_, DType::F64) if from.is_int() => small_to_f64(x.extend()),
        (_, DType::I64 | DType::F64) => x.extend(),
        (_, DType::F32) if from.is_float() => x,
        (_, DType::F32) => x.map(|at, x| at.ins().fcvt_from_sint(F32X4, x)),
        _ if from.is_float() => saturate(x.map(|at, x| at.ins().fcvt_to_sint_sat(I32X4, x)), to),
        _ => wrap(x, to),
    };
    lanes.into()
}

/// Wraps 32-bit lanes into the range of an integer dtype.
pub fn wrap(x: Vector<'_>, dtype: DType) -> Vector<'_> {
    match dtype {
        DType::U8 => x & 0xff,
        DType::I8 => (x << 24).shift_signed(24),
        DType::I16 => (x << 16).shift_signed(16),
        _ => x,
    }
}

fn saturate(x: Vector<'_>, dtype: DType) -> Vector<'_> {
    match dtype.int_range() {
        Some((low, high)) if dtype.bytes() < 4 => x.at_least(low).at_most(high),
        _ => x,
    }
}

const TWO_31: f64 = (1u64 << 31) as f64;
const TWO_32: f64 = (1u64 << 32) as f64;

/// Adding this to an integer below 2^51 in magnitude leaves it in the low bits of the sum.
const F64_SHIFTER: f64 = (3u64 << 51) as f64;

fn small_to_f64(x: Vector<'_>) -> Vector<'_> {
    (x + F64_SHIFTER.to_bits() as i64).as_float() - F64_SHIFTER
}

fn small_to_i64(x: Vector<'_>) -> Vector<'_> {
    (x + F64_SHIFTER).as_int() - F64_SHIFTER.to_bits() as i64
}

/// Truncates f64 lanes below 2^51 in magnitude, and wraps them to 32 bits.
pub fn whole_to_i32(x: Vector<'_>) -> Vector<'_> {
    (x.trunc() + F64_SHIFTER).as_int().narrow()
}

fn i64_to_f64(x: Vector<'_>) -> Vector<'_> {
    small_to_f64(x.shift_signed(32)) * TWO_32 + small_to_f64(x & 0xffff_ffff)
}

/// Makes lanes exact in f64 without changing the f32 that they round to.
fn round_to_odd(x: Vector<'_>) -> Vector<'_> {
    let sticky = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
    sticky.replace(((x + (1 << 53)) >> 54).eq(0), x)
}

fn f64_to_i64(x: Vector<'_>) -> Vector<'_> {
    let limit = TWO_31 * TWO_32;
    let whole = x.clear(x.is_nan()).at_least(-limit).trunc();
    let high = (whole * TWO_32.recip()).floor();
    let ints = (small_to_i64(high) << 32) + small_to_i64(whole - high * TWO_32);
    ints.replace(limit.like(x).le(x), i64::MAX)
}

/// Such numbers are mostly positions, which fit 32 bits.
fn f32_to_i64(x: Vector<'_>) -> Vector<'_> {
    let small = || x.map(|at, x| at.ins().fcvt_to_sint_sat(I32X4, x)).extend().parts().to_vec();
    let are_small = TWO_31.like(x).le(x.abs()).none();
    Vector::new(
        x.builder,
        I64X2,
        x.builder.either(are_small, small, || f64_to_i64(x.extend()).parts().to_vec()),
    )
}

fn round_to_bf16(x: Vector<'_>, short_nans: bool) -> Vector<'_> {
    let half_up = x.as_int() + 0x8000;
    // After a tie the lower 16 bits are zero. Only then does this leave a 1 above them, to make it even.
    let limits = 0x0001_ffff.like(half_up).view(I16X8);
    let dropped = limits.zip(half_up << 16, |at, a, b| at.ins().usub_sat(a, b));
    let rounded = half_up.clear(dropped).as_float();
    if short_nans { rounded } else { rounded.replace(x.is_nan(), 0x7fc0_0000) }
}

fn round_to_f16(x: Vector<'_>) -> Held<'_> {
    let b = x.builder;
    let lanes = match b.wide {
        true => {
            let packed: Vec<_> = x.parts().iter().map(|&part| b.special(Unary::ToF16, part)).collect();
            Vector::new(b, F32X4, packed.into_iter().map(|part| b.special(Unary::FromF16, part)))
        }
        false => f16_value(f16_bits(x)),
    };
    Held { lanes, twin: Some(x) }
}

/// How much more an f32's exponent is biased than an f16's, in place.
const REBIAS: i64 = (127 - 15) << 23;
const LEAST_NORMAL_F16: f64 = 1.0 / 16384.0;

/// The bits of the nearest f16, sign-extended.
fn f16_bits(x: Vector<'_>) -> Vector<'_> {
    let size = x.abs().at_most(65536.0);
    let bits = size.as_int();
    let normal = (bits + (0xfff - REBIAS) + ((bits >> 13) & 1)) >> 13;
    // Next to 0.5, f32 values are as far apart as subnormal f16 values.
    let subnormal = (size + 0.5).as_int() - 0.5;
    let magnitude = normal.replace(size.lt(LEAST_NORMAL_F16), subnormal).replace(x.is_nan(), 0x7e00);
    magnitude | x.sign().shift_signed(16)
}

/// The f16 in the lower 16 bits of each lane.
fn f16_value(bits: Vector<'_>) -> Vector<'_> {
    let moved = (bits & 0x7fff) << 13;
    let subnormal = (moved + (REBIAS + (1 << 23))).as_float() - LEAST_NORMAL_F16;
    let finite = (moved + REBIAS).replace(moved.lt(1 << 23), subnormal);
    let magnitude = finite.replace(moved.gt((31 << 23) - 1), moved | f64::INFINITY);
    (magnitude | (bits << 16).sign()).as_float()
}

/// One part, from its elements as they lie in memory, at the start of a register.
pub fn decode(b: &Builder, dtype: DType, packed: Value) -> Vector<'_> {
    let widen = |x: Vector<'_>| match dtype {
        DType::I8 | DType::I16 => x.map(|at, x| at.ins().swiden_low(x)).part(0),
        _ => x.map(|at, x| at.ins().uwiden_low(x)).part(0),
    };
    let from = |ty, packed| Vector::new(b, ty, [packed]);
    let words = |packed| from(I32X4, widen(from(I16X8, packed)));
    match dtype {
        DType::F16 if b.wide => from(F32X4, b.special(Unary::FromF16, packed)),
        DType::F16 => f16_value(words(packed)),
        DType::BF16 => words(packed).bf16_of_pair(0),
        DType::I16 => words(packed),
        DType::U8 | DType::I8 => words(widen(from(I8X16, packed))),
        DType::Bool => words(widen(from(I8X16, packed))).gt(0),
        _ => from(held_as(dtype), packed),
    }
}

/// The inverse of [`decode`]. It rounds to f16, and truncates to bf16.
pub fn encode(dtype: DType, part: Vector<'_>) -> Value {
    let b = part.builder;
    if let Some(&packed) = b.gathered.borrow().get(&(part.part(0), dtype)) {
        return packed;
    }
    let words = |x: Vector<'_>| {
        let lower = x.part(0);
        let upper = if b.wide { b.bitcast(I32X4, b.upper_half(lower)) } else { lower };
        b.with(|at| at.ins().snarrow(lower, upper))
    };
    let bytes = |words| match dtype {
        DType::I8 => b.with(|at| at.ins().snarrow(words, words)),
        _ => b.with(|at| at.ins().unarrow(words, words)),
    };
    match dtype {
        DType::F16 if b.wide => b.special(Unary::ToF16, part.part(0)),
        DType::F16 => words(f16_bits(part)),
        DType::BF16 => words(part.shift_signed(16)),
        DType::I16 => words(part),
        DType::U8 | DType::I8 => bytes(words(part)),
        DType::Bool => bytes(words(part >> 31)),
        _ => part.part(0),
    }
}
