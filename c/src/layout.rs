//! Converts between a `DLTensor` and a `Spec`, and checks a tensor that is not exactly as prepared.

use std::ptr;

use hotfuse::Spec;

use crate::dlpack::{DLDataType, DLDevice, DLTensor};
use crate::pointer::many;
use crate::status::{Failure, Result, bail, hotfuse_status};
use crate::stencil::Stencil;

/// A rank beyond this is taken for garbage, and its shape is not read. `Spec` has the real limit.
const MOST_AXES: i32 = 64;

/// Describes a tensor that is to be used on `device`. Its data is ignored.
///
/// # Safety
/// Its shape and strides must each be null, or have `ndim` numbers.
pub unsafe fn spec_of(tensor: &DLTensor, device: DLDevice) -> Result<Spec> {
    if !device.reaches(tensor.device) {
        bail!(HOTFUSE_ERROR_ARGUMENT, "the tensor is in {}, but the call runs on {device}", tensor.device);
    }
    let dtype = tensor.dtype.to_dtype()?;
    if !(0..=MOST_AXES).contains(&tensor.ndim) {
        bail!(HOTFUSE_ERROR_SHAPE, "a tensor cannot have {} axes", tensor.ndim);
    }
    // SAFETY: the caller's promise.
    let numbers = |start, name| unsafe { many(start, tensor.ndim as usize, name) };
    let shape = numbers(tensor.shape, "`shape`")?;
    let strides = (!tensor.strides.is_null()).then(|| numbers(tensor.strides, "`strides`")).transpose()?;
    let Ok(extents) =
        shape.iter().map(|&extent| extent.try_into()).collect::<std::result::Result<Vec<_>, _>>()
    else {
        bail!(HOTFUSE_ERROR_SHAPE, "the shape {shape:?} has a negative extent");
    };
    let dense = Spec::tensor(dtype, extents)?;
    Ok(match strides {
        Some(strides) => {
            dense.with_strides(strides.iter().map(|&stride| stride as isize).collect::<Vec<_>>())?
        }
        None => dense,
    })
}

/// A prepared tensor in DLPack's terms, so that a run compares numbers and converts nothing.
pub struct Layout {
    spec: Spec,
    device: DLDevice,
    dtype: DLDataType,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// What null strides stand for.
    row_major: Vec<i64>,
    is_empty: bool,
}

impl Layout {
    pub fn new(spec: &Spec, device: DLDevice) -> Result<Self> {
        let strides = |spec: &Spec| spec.strides().iter().map(|&stride| stride as i64).collect();
        Ok(Self {
            spec: spec.clone(),
            device,
            dtype: DLDataType::of(spec.dtype())?,
            shape: spec.shape().iter().map(|&extent| extent as i64).collect(),
            strides: strides(spec),
            row_major: strides(&Spec::tensor(spec.dtype(), spec.shape())?),
            is_empty: spec.shape().contains(&0),
        })
    }

    /// What the quick check compares a tensor with.
    pub fn stencil(&self) -> Stencil {
        Stencil::new(&self.describe(), &self.shape, &self.strides, &self.row_major)
    }

    /// A tensor with no data, whose shape and strides point into this layout.
    pub fn describe(&self) -> DLTensor {
        DLTensor {
            data: ptr::null_mut(),
            device: self.device,
            ndim: self.shape.len() as i32,
            dtype: self.dtype,
            shape: self.shape.as_ptr(),
            strides: self.strides.as_ptr(),
            byte_offset: 0,
        }
    }

    /// The bytes from the lowest element to the end of the highest.
    pub fn span_bytes(&self) -> usize {
        if self.is_empty {
            return 0;
        }
        let axes = self.spec.shape().iter().zip(self.spec.strides());
        let reach: usize = axes.map(|(extent, stride)| (extent - 1) * stride.unsigned_abs()).sum();
        (reach + 1) * self.spec.dtype().bytes()
    }

    /// Takes a tensor that differs only where no element's address depends on it, or in a kind of memory that the
    /// device reaches. It leaves all wording to [`refuse`](Self::refuse).
    ///
    /// # Safety
    /// As for [`spec_of`].
    pub unsafe fn require_alike(&self, tensor: &DLTensor) -> Result<()> {
        let strides = if tensor.strides.is_null() { self.row_major.as_ptr() } else { tensor.strides };
        let is_readable =
            |numbers: *const i64| self.shape.is_empty() || !numbers.is_null() && numbers.is_aligned();
        let agrees = |(axis, (&extent, &stride)): (usize, (&i64, &i64))| {
            // SAFETY: this is asked only once the ranks agree and both arrays are there.
            let given = unsafe { (*tensor.shape.add(axis), *strides.add(axis)) };
            given.0 == extent && (given.1 == stride || extent == 1 || self.is_empty)
        };
        let fits = self.device.reaches(tensor.device)
            && tensor.dtype == self.dtype
            && tensor.ndim == self.shape.len() as i32
            && (!tensor.data.is_null() || self.is_empty)
            && is_readable(tensor.shape)
            && is_readable(strides)
            && self.shape.iter().zip(&self.strides).enumerate().all(agrees);
        // SAFETY: the caller's promise.
        if fits { Ok(()) } else { Err(unsafe { self.refuse(tensor) }) }
    }

    /// Says why a tensor does not fit.
    ///
    /// # Safety
    /// As for [`spec_of`].
    #[cold]
    unsafe fn refuse(&self, tensor: &DLTensor) -> Failure {
        // SAFETY: the caller's promise.
        let message = match unsafe { spec_of(tensor, self.device) } {
            Err(failure) => return failure,
            Ok(_) if tensor.data.is_null() && !self.is_empty => "`data` is null".into(),
            Ok(given) => format!("it was prepared as {}, but is {given}", self.spec),
        };
        Failure::new(hotfuse_status::HOTFUSE_ERROR_ARGUMENT, message)
    }
}
