//! The scalar operations, each with its typing and its meaning.

use super::{Function, Scalar, philox};
use crate::DType;

/// An operation on single values.
///
/// Operands have one dtype, apart from the condition of `Select`. Only `Cast` and `Select` take half
/// types. Integers wrap, and nothing traps. The transcendental functions are within 4 ulp over the
/// whole range; the others are exact, unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ScalarOp {
    /// Conversion. Float to integer saturates with NaN as 0, and half types round through f32.
    Cast(DType),
    /// `condition ? a : b`.
    Select,
    /// `-a`.
    Neg,
    /// `|a|`.
    Abs,
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`. Integers truncate, division by zero gives 0, and `MIN / -1` wraps.
    Div,
    /// `a / b` for floats, where `b` is a count from 1 to 2^60, which lets a GPU leave out its slow path.
    /// An infinite `a` may give NaN, and a quotient below 2^-100 may be 1 ulp off or lose a zero's sign.
    Ratio,
    /// The power of two that takes a float's magnitude into `[2, 4)`. It is infinite for 0 and subnormal
    /// numbers, and 0 for those that are not finite.
    InverseBinade,
    /// C's `fmod` and `%`: the sign is that of `a`. For integers, `a % 0` is 0.
    Rem,
    /// `a * b + c` for floats: rounded once where the device has the instruction, else twice.
    Fma,
    /// The greater operand, or NaN if either is. The sign of a zero that ties is unspecified.
    Max,
    /// The lesser operand, as for `Max`.
    Min,
    /// The magnitude of `a` with the sign of `b`, for floats.
    CopySign,
    /// Bitwise or logical not.
    Not,
    /// Bitwise or logical and.
    And,
    /// Bitwise or logical or.
    Or,
    /// Bitwise or logical exclusive or.
    Xor,
    /// `a == b`.
    Eq,
    /// `a != b`, which is true for NaN.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, ties to even.
    Round,
    /// Rounds towards zero.
    Trunc,
    /// The square root.
    Sqrt,
    /// C's `pow`. For integers it is exact, and a negative exponent counts as 0.
    Pow,
    /// `e^a`.
    Exp,
    /// `2^a`.
    Exp2,
    /// `e^a - 1`.
    Expm1,
    /// The natural logarithm.
    Log,
    /// The logarithm to base 2.
    Log2,
    /// The logarithm to base 10.
    Log10,
    /// `log(1 + a)`.
    Log1p,
    /// The same in half the instructions, for an `a` from 0 to 1 or NaN.
    Log1pOfFraction,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `e^a` for an `a` of at most 1. In f32 it is within 3 ulp and `|a| / 20` more, and on a GPU a subnormal result may be 0.
    Decay,
    /// `2^a` in f32, to a relative 2^-17. A subnormal result may be 0. NaN, 0 and infinities are right.
    Exp2Approx,
    /// `1 / a` in f32, to a relative 2^-21. A subnormal operand or result may count as 0.
    RecipApprox,
    /// `a / b` for floats, where `b` is at least 1 or NaN, to 1 ulp. In f32, a `b` beyond 2^126 may count as infinite.
    DivApprox,
    /// `1 / sqrt(a)` in f32, to a relative 2^-21. A subnormal operand may count as 0.
    RsqrtApprox,
    /// `tanh(a)` in f32, to a relative 2^-14, and as exact as `Tanh` where `a` is beyond 1. It is odd.
    TanhApprox,
    /// `a << b` for integers, and 0 unless `b` is from 0 to below their number of bits.
    Shl,
    /// `a >> b` for integers, which copies the sign. Any `b` outside that range shifts all bits out.
    Shr,
    /// The upper half of the product of two i32 values that are taken as unsigned.
    MulHigh,
    /// The same bits: an f32 as an i32, an f64 as an i64, or the reverse.
    Bitcast,
    /// The same bits: an i16 as this half type, or a half type as an i16. A graph is rid of it before it is planned.
    Reinterpret(DType),
    /// The word of this number, as an i32, in the [Philox](philox) block of the i64 counter `a` under the i64 key `b`.
    /// The lowering writes it in other operations, so no emitter sees it.
    Philox(u8),
    /// The bits, as a u8, of the value of this signed float of one byte that is nearest to an f32. The lowering writes it in
    /// other operations for a CPU.
    Encode(DType),
    /// One that only a GPU has.
    Library(Function),
}

impl ScalarOp {
    /// The number of operands.
    pub const fn arity(self) -> usize {
        use ScalarOp::*;
        match self {
            Select | Fma => 3,
            Add | Sub | Mul | Div | DivApprox | Ratio | Rem | Max | Min | CopySign | And | Or | Xor | Eq
            | Ne | Lt | Le | Pow | Shl | Shr | MulHigh | Philox(_) => 2,
            _ => 1,
        }
    }

    /// Whether the operation is defined when its last operand has this dtype.
    pub const fn accepts(self, dtype: DType) -> bool {
        use ScalarOp::*;
        let float = matches!(dtype, DType::F32 | DType::F64);
        match self {
            Cast(_) | Select => true,
            Eq | Ne | Lt | Le | Max | Min => !dtype.is_half(),
            Neg | Abs | Add | Sub | Mul | Div | Rem | Pow => float || dtype.is_int(),
            Not | And | Or | Xor => !dtype.is_float(),
            Shl | Shr => dtype.is_int(),
            MulHigh => matches!(dtype, DType::I32),
            Philox(_) => matches!(dtype, DType::I64),
            Reinterpret(_) => dtype.is_half() || matches!(dtype, DType::I16),
            Bitcast => float || matches!(dtype, DType::I32 | DType::I64),
            Exp2Approx | RecipApprox | RsqrtApprox | TanhApprox | Encode(_) => matches!(dtype, DType::F32),
            _ => float,
        }
    }

    /// The result's dtype, given that of the last operand.
    pub const fn result(self, operand: DType) -> DType {
        match self {
            Self::Cast(to) | Self::Reinterpret(to) => to,
            Self::Eq | Self::Ne | Self::Lt | Self::Le => DType::Bool,
            Self::Philox(_) => DType::I32,
            Self::Encode(_) => DType::U8,
            Self::Bitcast => match operand {
                DType::F32 => DType::I32,
                DType::I32 => DType::F32,
                DType::F64 => DType::I64,
                _ => DType::F64,
            },
            _ => operand,
        }
    }

    /// The operands from which a float result has its digits, if it makes none of its own. A narrower type that holds all of
    /// those exactly holds the result too.
    pub fn digits_from<T>(self, operands: &[T]) -> Option<&[T]> {
        use ScalarOp::*;
        match self {
            Cast(DType::F32) | Neg | Abs | CopySign | Max | Min | Floor | Ceil | Round | Trunc => {
                Some(operands)
            }
            Select => Some(&operands[1..]),
            _ => None,
        }
    }

    /// Whether every back end gives the bits that [`eval`](Self::eval) gives.
    pub const fn is_exact(self) -> bool {
        use ScalarOp::*;
        !matches!(
            self,
            Pow | Exp
                | Exp2
                | Expm1
                | Log
                | Log2
                | Log10
                | Log1p
                | Log1pOfFraction
                | Sin
                | Cos
                | Tanh
                | Erf
                | Decay
                | Exp2Approx
                | RecipApprox
                | DivApprox
                | RsqrtApprox
                | TanhApprox
                | Library(_)
        )
    }

    /// Roughly how many instructions the operation takes, for weighing recomputation against memory.
    pub const fn cost(self) -> u32 {
        use ScalarOp::*;
        match self {
            RecipApprox | RsqrtApprox | Encode(_) => 3,
            Div | DivApprox | Ratio | Sqrt | Exp2Approx => 8,
            // The four words of a block share its rounds.
            Exp | Exp2 | Decay | Philox(_) => 12,
            Expm1 | Log | Log2 | Log10 | Log1p | Log1pOfFraction | Tanh | TanhApprox | Erf => 24,
            Sin | Cos | Pow | Rem => 50,
            Library(function) => function.cost(),
            _ => 1,
        }
    }

    /// The operation's value. Functions that may be approximate are computed in f64 and rounded.
    pub fn eval(self, operands: &[Scalar]) -> Scalar {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        let dtype = last.dtype();
        match self {
            Self::Cast(to) => first.cast(to),
            Self::Select if first.bits() != 0 => operands[1],
            Self::Select => last,
            Self::Eq | Self::Ne | Self::Lt | Self::Le if dtype.is_float() => {
                self.compare(first.to_f64(), last.to_f64())
            }
            Self::Eq | Self::Ne | Self::Lt | Self::Le => self.compare(first.to_i64(), last.to_i64()),
            Self::Not if dtype == DType::Bool => Scalar::bool(first.bits() == 0),
            Self::InverseBinade => Scalar::from_bits(dtype, Scalar::highest(dtype).bits() & !first.bits()),
            Self::Bitcast | Self::Reinterpret(_) => Scalar::from_bits(self.result(dtype), first.bits()),
            Self::Encode(to) => Scalar::from_bits(DType::U8, first.cast(to).bits()),
            Self::MulHigh => Scalar::from_bits(dtype, (first.bits() * last.bits()) >> 32),
            Self::Philox(word) => {
                let [[low, high], key] = [first, last].map(|x| [x.bits() as u32, (x.bits() >> 32) as u32]);
                Scalar::from_bits(DType::I32, philox::block([low, high, 0, 0], key)[usize::from(word)].into())
            }
            Self::Fma => {
                let [a, b, c] = [first, operands[1], last].map(Scalar::to_f64);
                let single = || (a as f32).mul_add(b as f32, c as f32).into();
                Scalar::float(dtype, if dtype == DType::F32 { single() } else { a.mul_add(b, c) })
            }
            // f64 has more than twice the digits of f32, so rounding twice changes no exact operation.
            _ if dtype.is_float() => Scalar::float(dtype, self.on_floats(first.to_f64(), last.to_f64())),
            _ => Scalar::int(dtype, self.on_ints(first.to_i64(), last.to_i64())),
        }
    }

    /// The operand that is the result whatever the unknown ones are, NaN and signed zeros included.
    #[inline]
    pub fn passes_through(self, known: &[Option<Scalar>]) -> Option<usize> {
        use ScalarOp::*;
        if self == Select {
            return known[0].map(|condition| if condition.bits() != 0 { 1 } else { 2 });
        }
        let commutes = matches!(self, Add | Mul | Max | Min | And | Or);
        let sides: &[usize] = match known.len() {
            2 if commutes => &[1, 0],
            2 => &[1],
            _ => &[],
        };
        sides.iter().find_map(|&side| {
            let value = known[side]?;
            let dtype = value.dtype();
            let (neutral, absorbing) = match self {
                Add => (Scalar::float(dtype, -0.0), None),
                Sub | Shl | Shr => (Scalar::int(dtype, 0), None),
                Mul | Div => (Scalar::int(dtype, 1), None),
                Max => (Scalar::lowest(dtype), None),
                Min => (Scalar::highest(dtype), None),
                And => (Scalar::int(dtype, -1), Some(Scalar::int(dtype, 0))),
                Or => (Scalar::int(dtype, 0), Some(Scalar::int(dtype, -1))),
                _ => return None,
            };
            if value == neutral { Some(1 - side) } else { (Some(value) == absorbing).then_some(side) }
        })
    }

    fn compare<T: PartialOrd>(self, a: T, b: T) -> Scalar {
        Scalar::bool(match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            _ => a <= b,
        })
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        use ScalarOp::*;
        match self {
            Neg => -a,
            Abs => a.abs(),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div | DivApprox | Ratio => a / b,
            Rem => a % b,
            Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
            Max => a.max(b),
            Min => a.min(b),
            CopySign => a.copysign(b),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Round => a.round_ties_even(),
            Trunc => a.trunc(),
            Sqrt => a.sqrt(),
            Pow => libm::pow(a, b),
            Exp | Decay => libm::exp(a),
            Exp2 | Exp2Approx => libm::exp2(a),
            Expm1 => libm::expm1(a),
            Log => libm::log(a),
            Log2 => libm::log2(a),
            Log10 => libm::log10(a),
            Log1p | Log1pOfFraction => libm::log1p(a),
            Sin => libm::sin(a),
            Cos => libm::cos(a),
            Tanh | TanhApprox => libm::tanh(a),
            Erf => libm::erf(a),
            Library(function) => function.eval(a),
            RecipApprox => 1.0 / a,
            RsqrtApprox => 1.0 / a.sqrt(),
            Cast(_) | Select | Fma | InverseBinade | Not | And | Or | Xor | Eq | Ne | Lt | Le | Shl | Shr
            | MulHigh | Bitcast | Reinterpret(_) | Philox(_) | Encode(_) => {
                unreachable!("{self:?} is not arithmetic on floats")
            }
        }
    }

    fn on_ints(self, a: i64, b: i64) -> i64 {
        use ScalarOp::*;
        match self {
            Neg => a.wrapping_neg(),
            Abs => a.wrapping_abs(),
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            Div | Rem if b == 0 => 0,
            Div => a.wrapping_div(b),
            Rem => a.wrapping_rem(b),
            Pow => (0..i64::BITS - b.max(0).leading_zeros()).rfold(1_i64, |half, bit| {
                half.wrapping_mul(half).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
            }),
            Max => a.max(b),
            Min => a.min(b),
            Not => !a,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Shl => a.unbounded_shl(b.try_into().unwrap_or(u32::MAX)),
            Shr => a.unbounded_shr(b.try_into().unwrap_or(u32::MAX)),
            _ => unreachable!("{self:?} is not arithmetic on integers"),
        }
    }
}
