//! PyTorch's type promotion, and the casts that bring operands to where they are computed.

use hotfuse_ir::{DType, Scalar};

use super::axes::broadcast_shape;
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

/// The least dtype that holds both. PyTorch would give i16 for u8 and i8; we lack it, and give i32.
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

/// Refuses a number that is beyond the range of `dtype`, as PyTorch does for fills and bounds.
pub(super) fn require_fit(x: Var, dtype: DType) -> Result<()> {
    require_fit_as(x, dtype, |value| value)
}

/// The same for a number that PyTorch checks only after changing it.
pub(super) fn require_fit_as(
    x: Var,
    dtype: DType,
    change: impl Fn(Scalar) -> Scalar + Send + Sync + 'static,
) -> Result<()> {
    if !x.is_number() || matches!(dtype, DType::Bool | DType::F64) {
        return Ok(());
    }
    let greatest = if dtype.is_float() { greatest_finite(dtype) } else { 0.0 };
    let fits = move |value: Scalar| match dtype.int_range() {
        Some((low, high)) if value.dtype().is_float() => (low as f64..=high as f64).contains(&value.to_f64()),
        // PyTorch lets a negative integer wrap into an unsigned type.
        Some((low, high)) => (low.min(-high)..=high).contains(&value.to_i64()),
        None => !value.to_f64().is_finite() || value.to_f64().abs() <= greatest,
    };
    let test = move |[x]: [Scalar; 1]| match fits(change(x)) {
        true => Ok(()),
        false => {
            Err(format!("{} cannot be converted to {dtype} without overflow", crate::Scalar::from_ir(x)))
        }
    };
    require_of_numbers([x], test).map(drop)
}

/// Refuses a number that is beyond the range in which `input` is computed.
pub(super) fn require_wide_fit(x: Var, input: Var) -> Result<()> {
    require_fit(x, wide_dtype(promote(&[input])?.floating().dtype))
}

/// The greatest finite value of a float dtype.
pub(super) fn greatest_finite(dtype: DType) -> f64 {
    Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1).to_f64()
}
