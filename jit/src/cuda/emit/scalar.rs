//! Types, literals, casts and scalar operations as C++ expressions.

use std::fmt::Display;

use hotfuse_ir::loops::Reg;
use hotfuse_ir::{DType, Function, Scalar, ScalarOp};
use hotfuse_templates::Template;

use super::Emitter;

/// The type of a register. A half type is held as the f32 of the same value.
pub(super) fn value_type(dtype: DType) -> &'static str {
    if dtype == DType::I16 { "short" } else { dtype.computed_in().name() }
}

/// A constant of the register's exact type, which needs no brackets as an operand.
pub(super) fn literal(value: Scalar) -> String {
    let int = value.to_i64();
    match value.dtype() {
        DType::Bool => value.to_string(),
        DType::U8 | DType::I8 | DType::I16 => format!("{}({int})", value_type(value.dtype())),
        DType::I32 if int == i64::from(i32::MIN) => "i32(0x80000000)".into(),
        DType::I64 if int == i64::MIN => "i64(0x8000000000000000)".into(),
        DType::I32 if int < 0 => format!("({int})"),
        DType::I32 => int.to_string(),
        DType::I64 if int < 0 => format!("({int}LL)"),
        DType::I64 => format!("{int}LL"),
        DType::F16 | DType::BF16 => literal(value.cast(DType::F32)),
        DType::F32 => format!("as_f32({:#010x})", value.bits()),
        DType::F64 => format!("as_f64({:#018x})", value.bits()),
        carried => unreachable!("{carried} is carried"),
    }
}

/// The value whose memory is the low bytes of the unsigned integer `bits`.
pub(super) fn from_bits(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("((u8){bits} != 0)"),
        DType::F16 | DType::BF16 => format!("low_{dtype}({bits})"),
        DType::F32 | DType::F64 => format!("as_{dtype}({bits})"),
        _ => format!("{}({bits})", value_type(dtype)),
    }
}

impl Emitter<'_> {
    /// Defines `reg` as `operand` converted to `to`.
    pub(super) fn cast(&mut self, reg: Reg, operand: Reg, to: DType) {
        let (from, x) = (self.dtype(operand), self.name(operand).to_owned());
        let rounds = to.is_half() && from != to;
        if rounds && !self.observed[reg.0 as usize] {
            self.unrounded.insert(reg);
        }
        if rounds && self.observed[reg.0 as usize] {
            self.include(Template::Half);
            let single = if value_type(from) == "f32" { x } else { format!("(f32){x}") };
            self.define(reg, "rounded", format!("round_{to}({single})"));
        } else if value_type(from) == value_type(to) {
            self.alias(reg, x);
        } else if to == DType::Bool {
            self.define(reg, "cast", format!("{x} != 0"));
        } else if from.is_float() && to.is_int() {
            self.include(Template::Saturate);
            let saturated = match to {
                DType::I16 => format!("(short)within(to_i32({x}), {}, {})", i16::MIN, i16::MAX),
                _ => format!("to_{to}({x})"),
            };
            self.define(reg, "cast", saturated);
        } else {
            self.define(reg, "cast", format!("({}){x}", value_type(to)));
        }
    }

    /// Defines f32 quotients that do not depend on each other. They share one branch to the slow path,
    /// so that their latencies overlap.
    pub(super) fn divisions(&mut self, divisions: &[(Reg, [Reg; 2])]) {
        self.include(Template::Divide);
        let moderate = format!("moderate_{}", divisions[0].0.0);
        self.out.line(format_args!("bool {moderate} = true;"));
        for &(reg, [a, b]) in divisions {
            if !self.divisors.contains(&b) {
                self.divisors.push(b);
                self.out.line(format!("const Divisor by_{} = divisor({});", b.0, self.name(b)));
            }
            let name = self.christen(reg, "div");
            let divide = if self.seen_if_tiny[reg.0 as usize] { "divide" } else { "divide_unless_tiny" };
            self.out.line(format!("f32 {name} = {divide}({}, by_{}, {moderate});", self.name(a), b.0));
        }
        for pair in divisions.chunks(2) {
            let [a, b] = [0, pair.len() - 1].map(|side| self.name(pair[side].0));
            self.out.line(format!("{moderate} &= are_numbers({a}, {b});"));
        }
        self.out.open(format_args!("if (__builtin_expect(!{moderate}, 0))"));
        for &(reg, [a, b]) in divisions {
            self.out.line(format!("{} = divide_slowly({}, {});", self.name(reg), self.name(a), self.name(b)));
        }
        self.out.close();
    }

    /// One of the operands of the `op` that defines `result`, as it is written there.
    pub(super) fn operand(&mut self, result: Reg, op: ScalarOp, operands: &[Reg], operand: Reg) -> String {
        if self.dtype(operand).is_int() && self.extrema.must_hide(result, op, operands, operand) {
            self.include(Template::Integer);
            return format!("hidden({})", self.name(operand));
        }
        self.name(operand).to_owned()
    }

    /// `op`, which is not a cast, on operands whose last has this dtype.
    pub(super) fn operation(&mut self, op: ScalarOp, dtype: DType, operands: &[String]) -> String {
        let form = match op {
            ScalarOp::Select => return format!("{} ? {} : {}", operands[0], operands[1], operands[2]),
            ScalarOp::Bitcast if dtype.is_int() => return from_bits(op.result(dtype), &operands[0]),
            ScalarOp::Bitcast => return format!("({})bits_of({})", op.result(dtype), operands[0]),
            ScalarOp::Library(Function::Lgamma) => Form::Helper(Template::Gamma, "log_gamma"),
            ScalarOp::Library(function) => return library_call(function, dtype, operands),
            ScalarOp::Eq => Form::Infix("=="),
            ScalarOp::Ne => Form::Infix("!="),
            ScalarOp::Lt => Form::Infix("<"),
            ScalarOp::Le => Form::Infix("<="),
            _ if dtype.is_float() => float_form(op),
            _ => integer_form(op, dtype),
        };
        let (first, last) = (&operands[0], &operands[operands.len() - 1]);
        match form {
            Form::Prefix(sign) => format!("{sign}{first}"),
            Form::Infix(sign) => format!("{first} {sign} {last}"),
            Form::FirstIf(sign) => format!("{first} {sign} {last} ? {first} : {last}"),
            Form::Library(name) => library_call(name, dtype, operands),
            Form::Helper(template, name) => {
                self.include(template);
                format!("{name}({})", operands.join(", "))
            }
        }
    }
}

fn library_call(name: impl Display, dtype: DType, operands: &[String]) -> String {
    format!("{name}{}({})", if dtype == DType::F32 { "f" } else { "" }, operands.join(", "))
}

/// How an operation is written.
enum Form {
    Prefix(&'static str),
    Infix(&'static str),
    /// The first operand if it compares so with the second, else the second.
    FirstIf(&'static str),
    /// A function that NVRTC has built in, by the name of its f64 version. All are within 4 ulp.
    Library(&'static str),
    Helper(Template, &'static str),
}

fn float_form(op: ScalarOp) -> Form {
    use ScalarOp::*;
    match op {
        Neg => Form::Prefix("-"),
        Add => Form::Infix("+"),
        Sub => Form::Infix("-"),
        Mul => Form::Infix("*"),
        Div => Form::Infix("/"),
        Ratio => Form::Helper(Template::Divide, "ratio"),
        DivApprox => Form::Helper(Template::Divide, "div_approx"),
        InverseBinade => Form::Helper(Template::Divide, "inverse_binade"),
        Max => Form::Helper(Template::Extremum, "greater"),
        Min => Form::Helper(Template::Extremum, "lesser"),
        Sqrt => Form::Helper(Template::Root, "root"),
        Decay => Form::Helper(Template::Decay, "decay"),
        Exp2Approx => Form::Helper(Template::Math, "exp2_approx"),
        RecipApprox => Form::Helper(Template::Math, "recip_approx"),
        RsqrtApprox => Form::Helper(Template::Math, "rsqrt_approx"),
        TanhApprox => Form::Helper(Template::Tanh, "tanh_approx"),
        Abs => Form::Library("fabs"),
        Rem => Form::Library("fmod"),
        Fma => Form::Library("fma"),
        CopySign => Form::Library("copysign"),
        Floor => Form::Library("floor"),
        Ceil => Form::Library("ceil"),
        Round => Form::Library("rint"),
        Trunc => Form::Library("trunc"),
        Pow => Form::Library("pow"),
        Exp => Form::Library("exp"),
        Exp2 => Form::Library("exp2"),
        Expm1 => Form::Library("expm1"),
        Log => Form::Library("log"),
        Log2 => Form::Library("log2"),
        Log10 => Form::Library("log10"),
        Log1p => Form::Library("log1p"),
        Sin => Form::Library("sin"),
        Cos => Form::Library("cos"),
        Tanh => Form::Library("tanh"),
        Erf => Form::Library("erf"),
        Cast(_) | Select | Not | And | Or | Xor | Eq | Ne | Lt | Le | Shl | Shr | MulHigh | Bitcast
        | Reinterpret(_) | Philox(_) | Encode(_) | Log1pOfFraction | Library(_) => {
            unreachable!("{op:?} is not arithmetic on floats")
        }
    }
}

/// Narrow integers are promoted to i32, and wrap when the result is assigned to its register.
fn integer_form(op: ScalarOp, dtype: DType) -> Form {
    use ScalarOp::*;
    let helper = |name| Form::Helper(Template::Integer, name);
    match (op, dtype) {
        (Not, DType::Bool) => Form::Prefix("!"),
        (Not, _) => Form::Prefix("~"),
        (And, _) | (Min, DType::Bool) => Form::Infix("&"),
        (Or, _) | (Max, DType::Bool) => Form::Infix("|"),
        (Xor, _) => Form::Infix("^"),
        (Max, _) => Form::FirstIf(">"),
        (Min, _) => Form::FirstIf("<"),
        (Neg, _) => helper("negate"),
        (Abs, _) => helper("magnitude"),
        (Add, _) => helper("add"),
        (Sub, _) => helper("sub"),
        (Mul, _) => helper("mul"),
        (Div, _) => helper("quotient"),
        (Rem, _) => helper("modulo"),
        (Shl, _) => Form::Helper(Template::Bits, "shift_left"),
        (Shr, _) => Form::Helper(Template::Bits, "shift_right"),
        (MulHigh, _) => Form::Helper(Template::Bits, "mul_high"),
        (Pow, _) => Form::Helper(Template::Power, "power"),
        _ => unreachable!("{op:?} is not arithmetic on integers"),
    }
}
