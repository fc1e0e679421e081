//! Shifts, and the cast that keeps a tensor's bits.

use hotfuse_ir::{DType, ScalarOp};

use super::logic::bitwise;
use crate::error::ensure;
use crate::ops::promote::{promote, refuse_bool};
use crate::trace::{Extent, Var};
use crate::{Expr, Result};

operations! {
    /// `input << other`, on integers. An amount that is negative, or as great as the width, gives 0.
    pub fn bitwise_left_shift(input: Operand, other: Operand) -> Expr {
        shift(ScalarOp::Shl, input, other)?
    }

    /// `input >> other`, on integers, which keeps the sign. Such an amount shifts every bit out.
    pub fn bitwise_right_shift(input: Operand, other: Operand) -> Expr {
        shift(ScalarOp::Shr, input, other)?
    }

    /// The same bytes as another dtype, as `input.view(dtype)` gives them. The last axis makes up for another width.
    pub fn bitcast(input: Expr, dtype: DType) -> Expr {
        let (from, to) = (input.dtype().bytes(), dtype.bytes());
        ensure!(from == to || input.rank() > 0, Shape, "{input} has no axis to make up for the width of {dtype}");
        match input.detach() {
            x if x.dtype() == dtype => x,
            x if from == to => from_bits(to_bits(x), dtype),
            x if from > to => from_bits(split(to_bits(x), to, from / to), dtype),
            x => from_bits(joined(x, dtype)?, dtype),
        }
    }
}

fn shift(op: ScalarOp, input: Var, other: Var) -> Result<Var> {
    let dtype = promote(&[input, other])?.counting().dtype;
    refuse_bool(dtype)?;
    // Python counts its bools as integers.
    let operands = [input, other].map(|x| {
        if x.is_number() && x.dtype() == DType::Bool { x.cast(DType::I64).into_number() } else { x }
    });
    bitwise(op, &operands)
}

/// The integer dtype that bits of this many bytes are worked on in.
fn holder(bytes: u64) -> DType {
    if bytes == 8 { DType::I64 } else { DType::I32 }
}

/// A value's bits, at the low end of their [`holder`]. Those above are unspecified.
fn to_bits(x: Var) -> Var {
    match x.dtype() {
        dtype if dtype.is_carried() => to_bits(x.carrying(dtype.carrier())),
        dtype if dtype.is_half() => to_bits(Var::apply(ScalarOp::Reinterpret(DType::I16), &[x])),
        dtype if dtype.is_float() => x.bitcast(),
        dtype => x.cast(holder(dtype.bytes())),
    }
}

/// The value that has the low bits of an integer.
fn from_bits(bits: Var, dtype: DType) -> Var {
    let bits = bits.cast(holder(dtype.bytes()));
    match dtype {
        DType::Bool => (bits & 0xff).ne(0),
        _ if dtype.is_carried() => bits.cast(dtype.carrier()).carrying(dtype),
        _ if dtype.is_half() => Var::apply(ScalarOp::Reinterpret(dtype), &[bits.cast(DType::I16)]),
        _ if dtype.is_float() => bits.bitcast(),
        _ => bits.cast(dtype),
    }
}

/// Each element as `count` parts of so many bytes, the lowest first, along the last axis.
fn split(bits: Var, bytes: u64, count: u64) -> Var {
    let (mut shape, last) = (bits.shape(), bits.rank() - 1);
    shape[last] = shape[last] * count.into();
    let amounts = Var::iota(bits.dtype(), &[count.into()], 0) * (8 * bytes as i64);
    (bits.with_axis(last + 1) >> amounts).reshape(&shape)
}

/// The bits of as many neighbours along the last axis as fill a `dtype`, the first lowest.
fn joined(x: Var, dtype: DType) -> Result<Var> {
    let (bytes, mut shape, last) = (x.dtype().bytes(), x.shape(), x.rank() - 1);
    let (count, len) = (dtype.bytes() / bytes, shape[last].exact());
    ensure!(len % count == 0, Shape, "the last axis of {x} must be a multiple of {count} to make {dtype}");
    shape[last] = Extent::from(len / count);
    let parts = to_bits(x).cast(holder(dtype.bytes())) & ((1_i64 << (8 * bytes)) - 1);
    let placed =
        |part: u64| parts.slice(last, part.min(len), count, len / count) << (8 * bytes * part) as i64;
    Ok((1..count).fold(placed(0), |bits, part| bits | placed(part)).reshape(&shape))
}
