//! Scalar integers and bools, which are held in general registers.
//!
//! An integer of any dtype is held as its value in 64 bits, and a bool as a byte that is 0 or 1.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::builder::{Builder, Pointer};
use super::convert::held_as;
use super::vector::Vector;

pub fn constant(b: &Builder, value: Scalar) -> Value {
    b.with(|at| at.ins().iconst(if value.dtype() == DType::Bool { I8 } else { I64 }, value.to_i64()))
}

/// An operation whose last operand has this dtype, and whose result is not a float.
pub fn apply(b: &Builder, op: ScalarOp, dtype: DType, operands: &[Value]) -> Value {
    use ScalarOp::*;
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    if op == Pow {
        let unwrapped = power(b, x, y);
        return b.with(|at| wrap(at, unwrapped, dtype));
    }
    b.with(|at| {
        let unwrapped = match op {
            Cast(DType::Bool) => return at.ins().icmp_imm_s(IntCC::NotEqual, x, 0),
            Cast(_) if dtype == DType::Bool => return at.ins().uextend(I64, x),
            Cast(to) => return wrap(at, x, to),
            Select => return at.ins().select(x, operands[1], y),
            Eq => return at.ins().icmp(IntCC::Equal, x, y),
            Ne => return at.ins().icmp(IntCC::NotEqual, x, y),
            Lt => return at.ins().icmp(IntCC::SignedLessThan, x, y),
            Le => return at.ins().icmp(IntCC::SignedLessThanOrEqual, x, y),
            Max => return at.ins().smax(x, y),
            Min => return at.ins().smin(x, y),
            And => return at.ins().band(x, y),
            Or => return at.ins().bor(x, y),
            Xor => return at.ins().bxor(x, y),
            Not if dtype == DType::Bool => return at.ins().bxor_imm_u(x, 1),
            Not => at.ins().bnot(x),
            Neg => at.ins().ineg(x),
            Abs => at.ins().iabs(x),
            Add => at.ins().iadd(x, y),
            Sub => at.ins().isub(x, y),
            Mul => at.ins().imul(x, y),
            Div | Rem => divide(at, op, x, y),
            Shl | Shr => shift(at, op, x, y),
            MulHigh => {
                let [x, y] = [x, y].map(|factor| at.ins().band_imm_u(factor, 0xffff_ffff));
                let product = at.ins().imul(x, y);
                at.ins().ushr_imm_u(product, 32)
            }
            _ => unreachable!("{op:?} is not defined for integers"),
        };
        wrap(at, unwrapped, dtype)
    })
}

/// Squares and multiplies until the exponent has no bit left.
fn power(b: &Builder, x: Value, y: Value) -> Value {
    let [zero, one] = [0, 1].map(|value| b.int(value));
    let last = b.repeat_until(vec![one, x, b.with(|at| at.ins().smax(y, zero))], |state| {
        let [result, square, bits] = [state[0], state[1], state[2]];
        b.with(|at| {
            let is_odd = at.ins().band_imm_u(bits, 1);
            let (factor, bits) = (at.ins().select(is_odd, square, one), at.ins().ushr_imm_u(bits, 1));
            let next = vec![at.ins().imul(result, factor), at.ins().imul(square, square), bits];
            (at.ins().icmp(IntCC::Equal, bits, zero), next)
        })
    });
    last[0]
}

/// The machine traps on a divisor of 0 or -1, so those divide by 1 and multiply.
fn divide(at: &mut FuncCursor, op: ScalarOp, x: Value, y: Value) -> Value {
    let (one, above) = (at.ins().iconst(I64, 1), at.ins().iadd_imm_s(y, 1));
    let traps = at.ins().icmp(IntCC::UnsignedLessThanOrEqual, above, one);
    let divisor = at.ins().select(traps, one, y);
    if op == ScalarOp::Rem {
        return at.ins().srem(x, divisor);
    }
    let (quotient, product) = (at.ins().sdiv(x, divisor), at.ins().imul(x, y));
    at.ins().select(traps, product, quotient)
}

/// The machine takes an amount modulo 64.
fn shift(at: &mut FuncCursor, op: ScalarOp, x: Value, amount: Value) -> Value {
    let (shifted, beyond) = match op {
        ScalarOp::Shl => (at.ins().ishl(x, amount), at.ins().iconst(I64, 0)),
        _ => (at.ins().sshr(x, amount), at.ins().sshr_imm_u(x, 63)),
    };
    let is_inside = at.ins().icmp_imm_u(IntCC::UnsignedLessThan, amount, 64);
    at.ins().select(is_inside, shifted, beyond)
}

fn wrap(at: &mut FuncCursor, x: Value, dtype: DType) -> Value {
    let low = match dtype {
        DType::U8 => return at.ins().band_imm_u(x, 0xff),
        DType::I8 => at.ins().ireduce(I8, x),
        DType::I16 => at.ins().ireduce(I16, x),
        DType::I32 => at.ins().ireduce(I32, x),
        _ => return x,
    };
    at.ins().sextend(I64, low)
}

/// An integer as an f32 or an f64, in every lane.
pub fn to_float(b: &Builder, x: Value, to: DType) -> Vector<'_> {
    let ty = held_as(to);
    Vector::new(b, ty, [b.splat(b.with(|at| at.ins().fcvt_from_sint(ty.lane_type(), x)))])
}

/// The bits of a lane that holds the word.
pub fn to_lane(b: &Builder, x: Value, dtype: DType) -> Value {
    b.with(|at| match dtype {
        DType::I64 => x,
        DType::Bool => at.ins().bmask(I32, x),
        _ => at.ins().ireduce(I32, x),
    })
}

pub fn to_lanes(b: &Builder, x: Value, dtype: DType) -> Vector<'_> {
    Vector::new(b, held_as(dtype), [b.splat(to_lane(b, x, dtype))])
}

pub fn from_lanes(lanes: Vector<'_>, dtype: DType) -> Value {
    let first = lanes.first_lane();
    match dtype {
        DType::Bool => lanes.builder.with(|at| at.ins().icmp_imm_s(IntCC::NotEqual, first, 0)),
        _ => first,
    }
}

pub fn load(b: &Builder, dtype: DType, from: Pointer) -> Value {
    let bits = b.load(Type::int_with_byte_size(dtype.bytes() as u16).expect("a word is an integer"), from);
    b.with(|at| match dtype {
        DType::Bool => at.ins().icmp_imm_s(IntCC::NotEqual, bits, 0),
        DType::U8 => at.ins().uextend(I64, bits),
        DType::I64 => bits,
        _ => at.ins().sextend(I64, bits),
    })
}

pub fn store(b: &Builder, dtype: DType, x: Value, to: Pointer) {
    let bits = b.with(|at| match dtype {
        DType::U8 | DType::I8 => at.ins().ireduce(I8, x),
        DType::I16 => at.ins().ireduce(I16, x),
        DType::I32 => at.ins().ireduce(I32, x),
        _ => x,
    });
    b.store(bits, to);
}
