//! The elementwise primitives on the tape, and their derivatives.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};
use std::ops;

use hotfuse_ir::{Scalar, ScalarOp};
use smallvec::smallvec;

use super::tape::{Var, Vars};

/// An operand in a definition: a `Var`, or a literal that takes the dtype of the `Var` beside it.
pub(crate) trait Term: Copy {
    fn beside(self, other: Var) -> Var;
}

impl Term for Var {
    fn beside(self, _: Var) -> Var {
        self
    }
}

impl Term for f64 {
    fn beside(self, other: Var) -> Var {
        Var::constant(Scalar::float(other.dtype(), self), &[])
    }
}

impl Term for i64 {
    fn beside(self, other: Var) -> Var {
        Var::constant(Scalar::int(other.dtype(), self), &[])
    }
}

macro_rules! methods {
    ($($method:ident($($operand:ident),*) = $op:ident;)+) => {$(
        pub fn $method(self $(, $operand: impl Term)*) -> Self {
            Self::apply(ScalarOp::$op, &[self $(, $operand.beside(self))*])
        }
    )+};
}

impl Var {
    /// `op` on operands of one dtype, whose shapes broadcast.
    pub fn apply(op: ScalarOp, operands: &[Var]) -> Self {
        debug_assert!(op == ScalarOp::Select || !operands.iter().any(|x| x.dtype().is_carried()));
        let saved = Vars::from(operands);
        Self::record(
            operands,
            |graph, nodes| graph.apply(op, nodes),
            move |y, g| derivative(op, &saved, y, g),
        )
    }

    methods! {
        abs() = Abs; floor() = Floor; round() = Round; trunc() = Trunc; sqrt() = Sqrt;
        exp() = Exp; expm1() = Expm1; log() = Log; log1p() = Log1p; erf() = Erf;
        exp2_approx() = Exp2Approx; recip_approx() = RecipApprox; rsqrt_approx() = RsqrtApprox;
        max(other) = Max; min(other) = Min; copysign(sign) = CopySign; pow(exponent) = Pow;
        ratio(count) = Ratio; div_approx(divisor) = DivApprox;
        eq(other) = Eq; ne(other) = Ne; lt(other) = Lt; le(other) = Le;
        fma(factor, addend) = Fma; bitcast() = Bitcast;
    }

    pub fn gt(self, other: impl Term) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Term) -> Self {
        other.beside(self).le(self)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// -1, 0 or 1, and 0 for NaN.
    pub fn sign(self) -> Self {
        self.gt(0).cast(self.dtype()) - self.lt(0).cast(self.dtype())
    }

    /// The value where `condition` holds, else `other`.
    pub fn when(self, condition: Var, other: impl Term) -> Self {
        Self::apply(ScalarOp::Select, &[condition, self, other.beside(self)])
    }

    /// The value, except `other` where `condition` holds.
    pub fn unless(self, condition: Var, other: impl Term) -> Self {
        other.beside(self).when(condition, self)
    }
}

/// The gradient of each operand of `y = op(operands)`, by PyTorch's formulas.
fn derivative(op: ScalarOp, operands: &[Var], y: Var, g: Var) -> Vars {
    use ScalarOp::*;
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    let shared = |loses: Var| g.unless(a.eq(b), g * 0.5).unless(loses, 0.0);
    match op {
        Cast(_) => smallvec![g],
        Select => smallvec![g, g.when(a, 0.0), g.unless(a, 0.0)],
        Neg => smallvec![-g],
        Abs => smallvec![g * a.sign()],
        Add => smallvec![g, g],
        Sub => smallvec![g, -g],
        Mul => smallvec![g * b, g * a],
        Div | DivApprox | Ratio => smallvec![g / b, -g * (y / b)],
        Rem => smallvec![g, -g * (a / b).trunc()],
        Fma => smallvec![g * operands[1], g * a, g],
        Max => smallvec![shared(a.lt(b)), shared(b.lt(a))],
        Min => smallvec![shared(b.lt(a)), shared(a.lt(b))],
        CopySign => smallvec![g * (a.sign() * y.sign()), g.full_like(0.0)],
        Floor | Ceil | Round | Trunc | InverseBinade | Bitcast | Reinterpret(_) => {
            smallvec![g.full_like(0.0)]
        }
        Sqrt => smallvec![g / (y * 2.0)],
        Pow => smallvec![
            (g * (b * a.pow(b - 1.0))).unless(b.eq(0), 0.0),
            g * (y * a.log()).unless(a.eq(0) & b.ge(0), 0.0),
        ],
        Exp | Decay => smallvec![g * y],
        Exp2 | Exp2Approx => smallvec![g * y * LN_2],
        Expm1 => smallvec![g * a.exp()],
        Log => smallvec![g / a],
        Log2 => smallvec![g / (a * LN_2)],
        Log10 => smallvec![g / (a * LN_10)],
        Log1p | Log1pOfFraction => smallvec![g / (a + 1.0)],
        Sin => smallvec![g * Var::apply(Cos, &[a])],
        Cos => smallvec![g * -Var::apply(Sin, &[a])],
        Tanh | TanhApprox => smallvec![g * (-y).fma(y, 1.0)],
        Erf => smallvec![(-(a * a)).exp() * FRAC_2_SQRT_PI * g],
        RecipApprox => smallvec![-g * y * y],
        RsqrtApprox => smallvec![g * -0.5 * (y * y * y)],
        Library(function) => unreachable!("{function} has a gradient of its own"),
        Not | And | Or | Xor | Eq | Ne | Lt | Le | Shl | Shr | MulHigh | Philox(_) | Encode(_) => {
            unreachable!("{op:?} gives no float")
        }
    }
}

macro_rules! operators {
    ($($op:ident: $Trait:ident::$method:ident),+) => {$(
        impl<T: Term> ops::$Trait<T> for Var {
            type Output = Var;

            fn $method(self, other: T) -> Var {
                Var::apply(ScalarOp::$op, &[self, other.beside(self)])
            }
        }

        impl ops::$Trait<Var> for f64 {
            type Output = Var;

            fn $method(self, other: Var) -> Var {
                Var::apply(ScalarOp::$op, &[self.beside(other), other])
            }
        }
    )+};
}

operators!(Add: Add::add, Sub: Sub::sub, Mul: Mul::mul, Div: Div::div, Rem: Rem::rem);
operators!(And: BitAnd::bitand, Or: BitOr::bitor, Xor: BitXor::bitxor, Shl: Shl::shl, Shr: Shr::shr);

impl ops::Neg for Var {
    type Output = Var;

    fn neg(self) -> Var {
        Var::apply(ScalarOp::Neg, &[self])
    }
}

impl ops::Not for Var {
    type Output = Var;

    fn not(self) -> Var {
        Var::apply(ScalarOp::Not, &[self])
    }
}
