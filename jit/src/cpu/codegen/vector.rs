//! Lane-wise arithmetic on vectors of 32-bit or 64-bit lanes, written with operators.
//!
//! A vector is several registers, its *parts*, and each operation is done to all of them in turn. That
//! interleaves their dependency chains and loads a constant once for all of them.

use std::ops;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};

use super::builder::Builder;

const MAX_PARTS: usize = 8;

/// Some registers of one type. A mask is an integer vector whose lanes are all zeros or all ones.
#[derive(Clone, Copy)]
pub struct Vector<'a> {
    pub builder: &'a Builder,
    pub ty: Type,
    parts: [Value; MAX_PARTS],
    len: u8,
}

/// A second operand: a vector, an `f64` for a float constant, or an `i64` for the bits of each lane.
pub trait Operand<'a>: Copy {
    /// The operand, with the type of `first`.
    fn like(self, first: Vector<'a>) -> Vector<'a>;
}

impl<'a> Operand<'a> for Vector<'a> {
    fn like(self, first: Vector<'a>) -> Vector<'a> {
        self.view(first.ty)
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, first: Vector<'a>) -> Vector<'a> {
        let bits = if first.is_64() { self.to_bits() } else { (self as f32).to_bits().into() };
        Vector::constant(first.builder, first.ty, bits)
    }
}

impl<'a> Operand<'a> for i64 {
    fn like(self, first: Vector<'a>) -> Vector<'a> {
        Vector::constant(first.builder, first.ty, self as u64)
    }
}

impl<'a> Vector<'a> {
    /// A vector of these registers, which may have any vector type.
    pub fn new(builder: &'a Builder, ty: Type, values: impl IntoIterator<Item = Value>) -> Self {
        let (mut parts, mut len) = ([Value::from_u32(0); MAX_PARTS], 0);
        for value in values {
            parts[usize::from(len)] = builder.bitcast(ty, value);
            len += 1;
        }
        Self { builder, ty, parts, len }
    }

    /// One register with these bits in every lane. It is loaded here, so it is not kept live.
    pub fn constant(builder: &'a Builder, ty: Type, bits: u64) -> Self {
        let bytes = bits.to_le_bytes()[..ty.lane_bits() as usize / 8].repeat(ty.lane_count() as usize);
        let value = builder.with(|at| {
            let constant = at.func.dfg.constants.insert(bytes.into());
            at.ins().vconst(ty, constant)
        });
        Self::new(builder, ty, [value])
    }

    pub fn parts(&self) -> &[Value] {
        &self.parts[..self.len.into()]
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// A part. The parts repeat, so that a constant has as many as it needs.
    pub fn part(&self, number: usize) -> Value {
        self.parts[number % self.len()]
    }

    pub fn slice(self, range: ops::Range<usize>) -> Self {
        Self::new(self.builder, self.ty, range.map(|number| self.part(number)))
    }

    pub fn is_64(&self) -> bool {
        self.ty.lane_bits() == 64
    }

    pub fn is_float(&self) -> bool {
        self.ty.lane_type().is_float()
    }

    /// The first value for 32-bit lanes, and the second for 64-bit lanes.
    pub fn by_width<T>(&self, narrow: T, wide: T) -> T {
        if self.is_64() { wide } else { narrow }
    }

    /// The same bits as another type.
    pub fn view(self, ty: Type) -> Self {
        if ty == self.ty { self } else { Self::new(self.builder, ty, self.parts().iter().copied()) }
    }

    pub fn as_int(self) -> Self {
        self.view(self.by_width(I32X4, I64X2))
    }

    pub fn as_float(self) -> Self {
        self.view(self.by_width(F32X4, F64X2))
    }

    /// Builds `len` parts, whose type is that of the instructions' results.
    fn build(self, len: usize, mut part: impl FnMut(&mut FuncCursor, usize) -> Value) -> Self {
        let mut parts = self.parts;
        self.builder.with(|at| (0..len).for_each(|number| parts[number] = part(at, number)));
        Self { builder: self.builder, ty: self.builder.type_of(parts[0]), parts, len: len as u8 }
    }

    pub fn map(self, op: impl Fn(&mut FuncCursor, Value) -> Value) -> Self {
        self.build(self.len(), |at, number| op(at, self.part(number)))
    }

    pub fn zip(self, other: impl Operand<'a>, op: impl Fn(&mut FuncCursor, Value, Value) -> Value) -> Self {
        let other = other.like(self);
        self.build(self.len().max(other.len()), |at, number| op(at, self.part(number), other.part(number)))
    }

    fn zip3(self, b: Self, c: Self, op: impl Fn(&mut FuncCursor, [Value; 3]) -> Value) -> Self {
        let len = self.len().max(b.len()).max(c.len());
        self.build(len, |at, number| op(at, [self.part(number), b.part(number), c.part(number)]))
    }

    /// `self * b + c`, rounded once where the machine can.
    pub fn mul_add(self, b: impl Operand<'a>, c: impl Operand<'a>) -> Self {
        if !self.builder.features.fma {
            return self * b + c;
        }
        self.zip3(b.like(self), c.like(self), |at, [a, b, c]| at.ins().fma(a, b, c))
    }

    fn compare(self, other: impl Operand<'a>, float: FloatCC, int: IntCC) -> Self {
        match self.is_float() {
            true => self.zip(other, |at, a, b| at.ins().fcmp(float, a, b)),
            false => self.zip(other, |at, a, b| at.ins().icmp(int, a, b)),
        }
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(other, FloatCC::Equal, IntCC::Equal)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(other, FloatCC::NotEqual, IntCC::NotEqual)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(other, FloatCC::LessThan, IntCC::SignedLessThan)
    }

    pub fn le(self, other: impl Operand<'a>) -> Self {
        self.compare(other, FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        self.compare(other, FloatCC::GreaterThan, IntCC::SignedGreaterThan)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// These lanes, but those of `other` where the mask is set.
    pub fn replace(self, mask: Self, other: impl Operand<'a>) -> Self {
        let other = other.like(self);
        if !self.builder.features.blend {
            return mask.like(self).zip3(other, self, |at, [mask, a, b]| at.ins().bitselect(mask, a, b));
        }
        let select = |at: &mut FuncCursor, [mask, a, b]: [Value; 3]| at.ins().blendv(mask, a, b);
        mask.zip3(other.as_int(), self.as_int(), select).view(self.ty)
    }

    /// `bound` in the lanes that the mask picks, in the form that becomes one instruction on x86.
    fn bounded(self, bound: Self, picks: Self) -> Self {
        if !self.is_float() {
            return self.replace(picks, bound);
        }
        picks.like(self).zip3(bound, self, |at, [mask, a, b]| at.ins().bitselect(mask, a, b))
    }

    /// The lesser. A NaN in `self` is kept, and one in `bound` is ignored.
    pub fn at_most(self, bound: impl Operand<'a>) -> Self {
        let bound = bound.like(self);
        match self.ty {
            I32X4 => self.zip(bound, |at, a, b| at.ins().smin(a, b)),
            _ => self.bounded(bound, bound.lt(self)),
        }
    }

    /// The greater. A NaN in `self` is kept, and one in `bound` is ignored.
    pub fn at_least(self, bound: impl Operand<'a>) -> Self {
        let bound = bound.like(self);
        match self.ty {
            I32X4 => self.zip(bound, |at, a, b| at.ins().smax(a, b)),
            _ => self.bounded(bound, self.lt(bound)),
        }
    }

    /// These lanes, without the bits that the mask has.
    pub fn clear(self, mask: Self) -> Self {
        self & !mask.like(self)
    }

    fn sign_bit(&self) -> i64 {
        self.by_width(1 << 31, i64::MIN)
    }

    /// The sign bits alone.
    pub fn sign(self) -> Self {
        self & self.sign_bit()
    }

    pub fn abs(self) -> Self {
        if self.is_float() { self & !self.sign_bit() } else { self.map(|at, a| at.ins().iabs(a)) }
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.abs() | sign.sign()
    }

    pub fn sqrt(self) -> Self {
        self.map(|at, a| at.ins().sqrt(a))
    }

    /// Shifts right, copying the sign.
    pub fn shift_signed(self, bits: u32) -> Self {
        self.as_int().map(|at, a| at.ins().sshr_imm_u(a, i64::from(bits)))
    }

    /// A scalar condition: whether the mask is clear in every lane.
    pub fn none(self) -> Value {
        let all = (1..self.len()).fold(self.slice(0..1), |all, number| all | self.slice(number..number + 1));
        self.builder.with(|at| {
            let any = at.ins().vany_true(all.part(0));
            at.ins().icmp_imm_u(IntCC::Equal, any, 0)
        })
    }
}

macro_rules! operators {
    ($($name:ident $method:ident: $float:ident $int:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Vector<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                match self.is_float() {
                    true => self.zip(other, |at, a, b| at.ins().$float(a, b)),
                    false => self.zip(other, |at, a, b| at.ins().$int(a, b)),
                }
            }
        }
    )*};
}

operators! {
    Add add: fadd iadd,
    Sub sub: fsub isub,
    BitAnd bitand: band band,
    BitOr bitor: bor bor,
    BitXor bitxor: bxor bxor,
}

impl<'a, T: Operand<'a>> ops::Mul<T> for Vector<'a> {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        match self.is_float() {
            true => self.zip(other, |at, a, b| at.ins().fmul(a, b)),
            // The detour keeps Cranelift from fusing an extension with this, in a way that cannot be widened.
            false => self.as_float().as_int().zip(other, |at, a, b| at.ins().imul(a, b)),
        }
    }
}

impl<'a, T: Operand<'a>> ops::Div<T> for Vector<'a> {
    type Output = Self;

    fn div(self, other: T) -> Self {
        self.zip(other, |at, a, b| at.ins().fdiv(a, b))
    }
}

impl ops::Neg for Vector<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.is_float() { self ^ self.sign_bit() } else { self.map(|at, a| at.ins().ineg(a)) }
    }
}

impl ops::Not for Vector<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map(|at, a| at.ins().bnot(a))
    }
}

impl ops::Shl<u32> for Vector<'_> {
    type Output = Self;

    fn shl(self, bits: u32) -> Self {
        self.as_int().map(|at, a| at.ins().ishl_imm_u(a, i64::from(bits)))
    }
}

/// Shifts zeros in.
impl ops::Shr<u32> for Vector<'_> {
    type Output = Self;

    fn shr(self, bits: u32) -> Self {
        self.as_int().map(|at, a| at.ins().ushr_imm_u(a, i64::from(bits)))
    }
}
