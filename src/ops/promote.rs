//! PyTorch's type promotion, and the casts that bring operands to where they are computed.

use hotfuse_ir::{DType, Scalar};

use super::axes::broadcast_shape;
use super::carried::refuse_promotion;
use crate::Result;
use crate::error::ensure;
use crate::trace::tape::default_float;
use crate::trace::{Var, require_of_numbers, wide_dtype};

/// The dtype of an elementwise operation's result.
#[derive(Clone, Copy)]
pub(super) struct Common {
    pub dtype: DType,
    /// Whether every operand is a number. The result is then one too, at Python's width.
    of_numbers: bool,
}

/// The common dtype of operands whose shapes must broadcast.
pub(super) fn promote(operands: &[Var]) -> Result<Common> {
    broadcast_shape(operands)?;
    refuse_promotion(operands)?;
    // Tensors with axes rank above 0-d ones, and those above numbers. A lower rank counts only if it
    // is of a higher category.
    let ranked = |rank: u8| {
        let rank_of = |x: &Var| if x.is_number() { 0 } else { 1 + u8::from(x.rank() > 0) };
        operands.iter().filter(|x| rank_of(x) == rank).map(|x| x.dtype()).reduce(join)
    };
    let of_numbers = operands.iter().all(|x| x.is_number());
    let numbers =
        ranked(0).map(|dtype| if dtype.is_float() && !of_numbers { default_float() } else { dtype });
    let dtype = [ranked(2), ranked(1), numbers]
        .into_iter()
        .flatten()
        .reduce(|high, low| if category(low) > category(high) { low } else { high });
    Ok(Common { dtype: dtype.expect("an operation has an operand"), of_numbers })
}

fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// The least dtype that holds both, except that u8 and i8 give i32.
pub(super) fn join(a: DType, b: DType) -> DType {
    match (a.min(b), a.max(b)) {
        (DType::U8, DType::I8) => DType::I32,
        (DType::F16, DType::BF16) => DType::F32,
        (_, greater) => greater,
    }
}

impl Common {
    /// For functions that give floats whatever they get.
    pub fn floating(self) -> Self {
        let default = if self.of_numbers { DType::F64 } else { default_float() };
        Self { dtype: if self.dtype.is_float() { self.dtype } else { default }, ..self }
    }

    /// For arithmetic, where Python counts its bools as integers.
    pub fn counting(self) -> Self {
        Self { dtype: if self.of_numbers { join(self.dtype, DType::I64) } else { self.dtype }, ..self }
    }

    /// For arithmetic that bool tensors lack.
    pub fn numeric(self) -> Result<Self> {
        refuse_bool(self.counting().dtype)?;
        Ok(self.counting())
    }

    /// For functions that take no integer tensors.
    pub fn only_floats(self) -> Result<Self> {
        if !self.of_numbers {
            require_float(self.dtype)?;
        }
        Ok(self.floating())
    }

    /// `x` ready to compute with. Beside a half tensor, a number or 0-d tensor keeps f32's precision.
    pub fn wide(self, x: Var) -> Var {
        if x.rank() == 0 { x.cast(wide_dtype(self.dtype)) } else { self.rounded(x) }
    }

    /// `x` rounded to the common dtype, and ready to compute with.
    pub fn rounded(self, x: Var) -> Var {
        let wide = x.cast(self.dtype).wide();
        // The gradient skips the rounding, so that a broadcast operand's sum is rounded once.
        if wide.dtype() == self.dtype { wide } else { wide.with_gradient([x], |g| [g]) }
    }

    /// The operation's result.
    pub fn finish(self, y: Var) -> Var {
        self.finish_as(y.cast(self.dtype))
    }

    /// The result of an operation that chooses its own dtype.
    pub fn finish_as(self, y: Var) -> Var {
        if self.of_numbers { y.into_number() } else { y }
    }

    /// The same dtype for a result that is a tensor even if every operand is a number.
    pub fn tensor(self) -> Self {
        let narrowed = self.of_numbers && self.dtype.is_float();
        Self { dtype: if narrowed { default_float() } else { self.dtype }, of_numbers: false }
    }
}

/// Refuses a number beside a tensor, where PyTorch takes only a tensor.
pub(super) fn require_tensor(x: Var, other: Var) -> Result<()> {
    ensure!(!x.is_number() || other.is_number(), Argument, "beside {other}, expected a tensor, not {x}");
    Ok(())
}

pub(super) fn refuse_bool(dtype: DType) -> Result<()> {
    ensure!(dtype != DType::Bool, DType, "bool tensors are not supported; cast first");
    Ok(())
}

pub(super) fn require_float(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), DType, "expected a floating-point tensor, not {dtype}; cast first");
    Ok(())
}

/// A fill or a bound, which is refused if it is beyond the range of `dtype`, as in PyTorch. A 0-d tensor is
/// checked as data, so every use must go through the result.
pub(super) fn fitted(x: Var, dtype: DType) -> Result<Var> {
    fitted_as(x, x, dtype)
}

/// The same for a value that PyTorch checks only after it has changed it to `seen`.
pub(super) fn fitted_as(x: Var, seen: Var, dtype: DType) -> Result<Var> {
    let (least, greatest) = match (range(dtype), dtype.is_int() && !seen.dtype().is_float()) {
        // PyTorch lets a negative integer wrap into an unsigned type.
        ((least, greatest), true) => (least.min(-greatest), greatest),
        (range, false) => range,
    };
    let (low, high) = range(seen.dtype());
    let always_fits = least <= low && high <= greatest && (dtype.is_float() || !seen.dtype().is_float());
    if always_fits || dtype == DType::Bool {
        return Ok(x);
    }
    let value = seen.cast(DType::F64);
    let holds = match dtype.is_float() {
        true => !(value.abs().gt(greatest) & value.abs().lt(f64::INFINITY)),
        false => value.ge(least) & value.le(greatest),
    };
    let message = format!("{{}} cannot be converted to {dtype} without overflow");
    let told = message.clone();
    let is_number = require_of_numbers([holds, x], move |[holds, x]| match holds.bits() {
        0 => Err(told.replace("{}", &crate::Scalar::from_ir(x).to_string())),
        _ => Ok(()),
    })?;
    let shown = if x.dtype().is_float() { DType::F64 } else { DType::I64 };
    Ok(if is_number { x } else { x.checked(holds, &message, x.cast(shown), 0) })
}

/// The same within the range in which `input` is computed.
pub(super) fn fitted_wide(x: Var, input: Var) -> Result<Var> {
    fitted(x, wide_dtype(promote(&[input])?.floating().dtype))
}

/// The dtype whose range holds a bound or a factor beside a tensor of `dtype`. For a 0-d tensor it is the wider one in which
/// PyTorch's GPU kernels take it, since a fault there ends the program.
pub(super) fn range_of_factor(x: Var, dtype: DType) -> DType {
    if x.is_number() { dtype } else { wide_dtype(dtype) }
}

/// Refuses an operand that is a number beyond the range of `dtype`. A tensor in its place is only cast.
pub(super) fn require_fit(x: Var, dtype: DType) -> Result<()> {
    if x.is_number() { fitted(x, dtype).map(drop) } else { Ok(()) }
}

/// The least and the greatest finite value.
fn range(dtype: DType) -> (f64, f64) {
    match dtype.int_range() {
        Some((low, high)) => (low as f64, high as f64),
        None if dtype.is_float() => (-greatest_finite(dtype), greatest_finite(dtype)),
        None => (0.0, 1.0),
    }
}

/// The greatest finite value of a float dtype.
pub(super) fn greatest_finite(dtype: DType) -> f64 {
    Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1).to_f64()
}
