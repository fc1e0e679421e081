//! A program's inputs: tensors and run-time scalars.

use hotfuse::{DType, Scalar, Spec};

use crate::dlpack::{DLDevice, DLTensor};
use crate::layout::spec_of;
use crate::pointer::one;
use crate::status::{Failure, Result, bail, hotfuse_status};

/// Which field of a `hotfuse_input` holds its value.
pub type hotfuse_input_kind = u32;
/// A tensor, in `tensor`.
pub const HOTFUSE_TENSOR: hotfuse_input_kind = 0;
/// A run-time truth value, in `integer`. Anything but 0 is true.
pub const HOTFUSE_BOOL: hotfuse_input_kind = 1;
/// A run-time integer, in `integer`.
pub const HOTFUSE_INT: hotfuse_input_kind = 2;
/// A run-time floating-point number, in `real`.
pub const HOTFUSE_FLOAT: hotfuse_input_kind = 3;

/// One input of a program: `{.tensor = &x}` or `{.kind = HOTFUSE_FLOAT, .real = 0.5}`. A scalar's value may
/// change from run to run, and it does not widen a tensor: an f16 tensor times a `HOTFUSE_FLOAT` is f16.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hotfuse_input {
    /// Which of the other fields is read.
    pub kind: hotfuse_input_kind,
    /// For `HOTFUSE_TENSOR`.
    pub tensor: *const DLTensor,
    /// For `HOTFUSE_BOOL` and `HOTFUSE_INT`.
    pub integer: i64,
    /// For `HOTFUSE_FLOAT`.
    pub real: f64,
}

pub(crate) enum Value<'a> {
    Tensor(&'a DLTensor),
    Scalar(Scalar),
}

impl Value<'_> {
    /// # Safety
    /// As for [`spec_of`].
    pub unsafe fn spec(&self, device: DLDevice) -> Result<Spec> {
        match self {
            // SAFETY: the caller's promise.
            Self::Tensor(tensor) => unsafe { spec_of(tensor, device) },
            Self::Scalar(scalar) => Ok(Spec::scalar(scalar.dtype())),
        }
    }
}

/// Reads the field that an input's kind names. The others may be uninitialised.
///
/// # Safety
/// `input` must be readable. If it is a tensor, that must be null or valid for `'a`.
#[inline]
pub(crate) unsafe fn value_of<'a>(input: *const hotfuse_input) -> Result<Value<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        Ok(match (*input).kind {
            HOTFUSE_TENSOR => Value::Tensor(one((*input).tensor, "`tensor`")?),
            HOTFUSE_BOOL => Value::Scalar(Scalar::Bool((*input).integer != 0)),
            HOTFUSE_INT => Value::Scalar(Scalar::Int((*input).integer)),
            HOTFUSE_FLOAT => Value::Scalar(Scalar::Float((*input).real)),
            other => bail!(HOTFUSE_ERROR_ARGUMENT, "`kind` is {other}, which is no hotfuse_input_kind"),
        })
    }
}

/// As [`value_of`], for an input that was prepared as a tensor.
pub(crate) unsafe fn tensor_of<'a>(input: *const hotfuse_input) -> Result<&'a DLTensor> {
    // SAFETY: the caller's promise.
    unsafe {
        if (*input).kind == HOTFUSE_TENSOR {
            return one((*input).tensor, "`tensor`");
        }
        Err(wrong_kind(None, &value_of(input)?))
    }
}

/// As [`tensor_of`], with no word of what is wrong.
#[inline(always)]
pub(crate) unsafe fn tensor_if_any<'a>(input: *const hotfuse_input) -> Option<&'a DLTensor> {
    // SAFETY: the caller's promise.
    unsafe {
        ((*input).kind == HOTFUSE_TENSOR && (*input).tensor.is_aligned()).then(|| (*input).tensor.as_ref())?
    }
}

/// As [`value_of`], for an input that was prepared as a scalar of this dtype.
#[inline]
pub(crate) unsafe fn scalar_of(input: *const hotfuse_input, dtype: DType) -> Result<Scalar> {
    // SAFETY: the caller's promise.
    match unsafe { value_of(input) }? {
        Value::Scalar(scalar) if scalar.dtype() == dtype => Ok(scalar),
        given => Err(wrong_kind(Some(dtype), &given)),
    }
}

/// `expected` is a scalar's dtype, or nothing for a tensor.
#[cold]
fn wrong_kind(expected: Option<DType>, given: &Value<'_>) -> Failure {
    let given = if let Value::Scalar(value) = given { Some(value.dtype()) } else { None };
    let [expected, given] = [expected, given].map(|dtype| match dtype {
        None => "HOTFUSE_TENSOR",
        Some(DType::Bool) => "HOTFUSE_BOOL",
        Some(DType::I64) => "HOTFUSE_INT",
        Some(_) => "HOTFUSE_FLOAT",
    });
    Failure::new(
        hotfuse_status::HOTFUSE_ERROR_ARGUMENT,
        format!("it was prepared as {expected}, but is {given}"),
    )
}
