//! The scalar operations, on vectors. A scalar float is a vector of equal lanes, so it takes the same
//! instructions and gets the same bits.

use cranelift_codegen::ir::types::I64;
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::convert::{self, Held};
use super::support::OPERAND_BYTES;
use super::vector::{Operand, Vector};
use super::{bits, math, word};

/// An operand, with what is known of it.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub held: Held<'a>,
    pub constant: Option<Scalar>,
    /// See [`super::nans`].
    pub short_nans: bool,
    /// See [`super::magnitudes`].
    pub is_magnitude: bool,
    /// See [`super::rounded`].
    pub is_rounded: bool,
}

impl<'a> From<Vector<'a>> for Input<'a> {
    fn from(lanes: Vector<'a>) -> Self {
        Self { held: lanes.into(), constant: None, short_nans: false, is_magnitude: false, is_rounded: false }
    }
}

/// An operation whose last operand has this dtype.
pub fn apply<'a>(op: ScalarOp, dtype: DType, inputs: &[Input<'a>]) -> Held<'a> {
    use ScalarOp::*;
    let (first, last) = (&inputs[0], &inputs[inputs.len() - 1]);
    let (x, y) = (first.held.lanes, last.held.lanes);
    let lanes = match op {
        Cast(DType::BF16) if first.is_rounded => x,
        Cast(to) => return convert::cast(first.held, dtype, to, first.short_nans),
        Select => return select(dtype, first.held.mask_for(y.ty), &inputs[1], last),
        And | Or | Xor | Not
            if dtype == DType::Bool
                && let (Some(x), Some(y)) = (first.held.twin, last.held.twin) =>
        {
            return Held::mask(apply(op, DType::I64, &[x.into(), y.into()][..op.arity()]).lanes);
        }
        Eq => return Held::mask(x.eq(y)),
        Ne => return Held::mask(x.ne(y)),
        // As a mask, true is less than false.
        Lt if dtype == DType::Bool => y.clear(x),
        Le if dtype == DType::Bool => y | !x,
        Lt => return Held::mask(x.lt(y)),
        // Integers have only a strict comparison.
        Le if dtype.is_int()
            && let Some(bound @ -1..) = first.constant.map(Scalar::to_i64) =>
        {
            return Held::mask(y.gt(bound - 1));
        }
        Le => return Held::mask(x.le(y)),
        Max if dtype == DType::Bool => x | y,
        Min if dtype == DType::Bool => x & y,
        Max if dtype == DType::F32 && first.is_magnitude && last.is_magnitude => {
            x.as_int().at_least(y.as_int()).as_float()
        }
        Max | Min => extreme(op, first, last),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => convert::wrap(bits::shift(op, x, y, last.constant), dtype),
        Shr => bits::shift(op, x, y, last.constant),
        MulHigh => bits::mul_high(x, y),
        Bitcast => x.view(convert::held_as(op.result(dtype))),
        Reinterpret(_) | Philox(_) | Encode(_) | Log1pOfFraction => {
            unreachable!("the lowering writes {op:?} in other operations")
        }
        Library(function) => unreachable!("for a CPU, {function} is traced in other operations"),
        Not => convert::wrap(!x, dtype),
        Neg => convert::wrap(-x, dtype),
        Abs => convert::wrap(x.abs(), dtype),
        Add => convert::wrap(x + y, dtype),
        Sub => convert::wrap(x - y, dtype),
        Mul => convert::wrap(x * y, dtype),
        Div | Rem if dtype == DType::I64 => divide_64(op, x, y),
        Div | Rem if dtype.is_int() => convert::wrap(divide_in_f64(op, x, y), dtype),
        Div | DivApprox | Ratio => x / y,
        InverseBinade => f64::INFINITY.like(x).clear(x),
        Rem => math::remainder(x, y),
        Fma => x.mul_add(inputs[1].held.lanes, y),
        CopySign => x.copysign(y),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round(),
        Trunc => x.trunc(),
        Sqrt => x.sqrt(),
        Pow if dtype.is_int() => convert::wrap(math::integer_pow(x, y), dtype),
        Pow => math::pow(x, y),
        Exp => math::exp(x),
        Decay => math::decay(x),
        Exp2 => math::exp2(x),
        Expm1 => math::expm1(x),
        Log => math::log(x),
        Log2 => math::log2(x),
        Log10 => math::log10(x),
        Log1p => math::log1p(x),
        Sin | Cos => math::sin_or_cos(op, x),
        Tanh | TanhApprox => math::tanh(x),
        Erf => math::erf(x),
        Exp2Approx => math::exp2_approx(x),
        // The divider is idle otherwise, and an estimate with its correction is four instructions.
        RecipApprox => 1.0.like(x) / x,
        RsqrtApprox => 1.0.like(x) / x.sqrt(),
    };
    lanes.into()
}

fn select<'a>(dtype: DType, mask: Vector<'a>, yes: &Input<'a>, no: &Input<'a>) -> Held<'a> {
    let is_zero = |input: &Input| input.constant.is_some_and(|value| value.bits() == 0);
    let pick = |a: Vector<'a>, b: Vector<'a>| match (is_zero(yes), is_zero(no)) {
        (true, _) => b.clear(mask),
        (_, true) => a & mask,
        _ => b.replace(mask, a),
    };
    let (a, b) = (yes.held, no.held);
    let has_twin = dtype == DType::F16 && a.twin.or(b.twin).is_some();
    Held { lanes: pick(a.lanes, b.lanes), twin: has_twin.then(|| pick(a.stored(dtype), b.stored(dtype))) }
}

fn extreme<'a>(op: ScalarOp, a: &Input<'a>, b: &Input<'a>) -> Vector<'a> {
    let is_number = |input: &Input| {
        !input.held.lanes.is_float() || input.constant.is_some_and(|value| !value.to_f64().is_nan())
    };
    let (kept, bound) = if is_number(a) { (b, a) } else { (a, b) };
    let (x, y) = (kept.held.lanes, bound.held.lanes);
    let result = if op == ScalarOp::Max { x.at_least(y) } else { x.at_most(y) };
    if is_number(bound) { result } else { result.replace(y.is_nan(), y) }
}

/// A quotient of 32-bit integers never rounds up to the next integer in f64.
fn divide_in_f64<'a>(op: ScalarOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let [a, b] = [x, y].map(|lanes| convert::cast(lanes.into(), DType::I32, DType::F64, false).lanes);
    let quotient = convert::whole_to_i32(a / b);
    (if op == ScalarOp::Div { quotient } else { x - quotient * y }).clear(y.eq(0))
}

/// Most 64-bit integers have few digits, and then take the way of 32-bit ones.
fn divide_64<'a>(op: ScalarOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    // Within this, no quotient overflows.
    const SMALL: i64 = 1 << 30;
    let are_small = (((x + SMALL) | (y + SMALL)) >> 31).none();
    let quick = || divide_in_f64(op, x.narrow(), y.narrow()).extend().slice(0..x.len()).parts().to_vec();
    Vector::new(
        x.builder,
        x.ty,
        x.builder.either(are_small, quick, || divide_by_lane(op, x, y).parts().to_vec()),
    )
}

fn divide_by_lane<'a>(op: ScalarOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let b = x.builder;
    x.store(b.scratch);
    y.store(b.scratch.plus(OPERAND_BYTES as i64));
    b.repeat(b.int(0), b.int((x.len() * b.width() / 8) as i64), |lane| {
        let at = b.element(b.scratch, lane, 8);
        let operands = [b.load(I64, at), b.load(I64, at.plus(OPERAND_BYTES as i64))];
        b.store(word::apply(b, op, DType::I64, &operands), at);
    });
    Vector::load(b, x.ty, x.len(), b.scratch)
}
