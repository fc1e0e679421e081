//! Converts between a `DLTensor` and a `Spec`, and checks a tensor at each run.

use std::ptr;

use hotfuse::Spec;

use crate::dlpack::{DLDataType, DLDevice, DLTensor};
use crate::pointer::many;
use crate::status::{Result, bail};

/// A rank beyond this is taken for garbage, and its shape is not read. `Spec` has the real limit.
const MOST_AXES: i32 = 64;

/// Describes a tensor that is to be used on `device`. Its data is ignored.
///
/// # Safety
/// Its shape and strides must each be null, or have `ndim` numbers.
pub unsafe fn spec_of(tensor: &DLTensor, device: DLDevice) -> Result<Spec> {
    device.check_reaches(tensor.device)?;
    let dtype = tensor.dtype.to_dtype()?;
    if !(0..=MOST_AXES).contains(&tensor.ndim) {
        bail!(HOTFUSE_ERROR_SHAPE, "a tensor cannot have {} axes", tensor.ndim);
    }
    // SAFETY: the caller's promise.
    let (shape, strides) = unsafe { axes(tensor) }?;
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

/// A tensor's shape, and its strides if it has any.
///
/// # Safety
/// As for [`spec_of`].
unsafe fn axes(tensor: &DLTensor) -> Result<(&[i64], Option<&[i64]>)> {
    // SAFETY: the caller's promise.
    let numbers = |start, name| unsafe { many(start, tensor.ndim as usize, name) };
    let strides = (!tensor.strides.is_null()).then(|| numbers(tensor.strides, "`strides`")).transpose()?;
    Ok((numbers(tensor.shape, "`shape`")?, strides))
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

    /// The address of a tensor's element whose coordinates are all zero, if it has this layout.
    ///
    /// # Safety
    /// As for [`spec_of`].
    #[inline]
    pub unsafe fn address_of(&self, tensor: &DLTensor) -> Result<*mut u8> {
        self.device.check_reaches(tensor.device)?;
        // SAFETY: the caller's promise.
        if !unsafe { self.fits(tensor) }? {
            // SAFETY: the same.
            let given = unsafe { spec_of(tensor, self.device) }?;
            bail!(HOTFUSE_ERROR_ARGUMENT, "it was prepared as {}, but is {given}", self.spec);
        }
        if tensor.data.is_null() && !self.is_empty {
            bail!(HOTFUSE_ERROR_ARGUMENT, "`data` is null");
        }
        Ok(tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize))
    }

    /// # Safety
    /// As for [`spec_of`].
    #[inline]
    unsafe fn fits(&self, tensor: &DLTensor) -> Result<bool> {
        if tensor.dtype != self.dtype || tensor.ndim != self.shape.len() as i32 {
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        let (shape, strides) = unsafe { axes(tensor) }?;
        let given = shape.iter().zip(strides.unwrap_or(&self.row_major));
        // Frameworks disagree on the strides that no element's address depends on.
        Ok(self.shape.iter().zip(&self.strides).zip(given).all(|(prepared, given)| {
            prepared.0 == given.0 && (prepared.1 == given.1 || *prepared.0 == 1 || self.is_empty)
        }))
    }
}
