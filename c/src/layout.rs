//! Converts between a `DLTensor` and a `Spec`, and checks a tensor at each run.

use std::ptr;

use hotfuse::Spec;

use crate::dlpack::{DLDataType, DLDevice, DLTensor};
use crate::pointer::many;
use crate::status::{Failure, Result, bail, hotfuse_status};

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
    kind: [u64; 2],
}

/// A tensor's device, rank and dtype, which lie side by side and are compared as two words.
#[inline(always)]
fn kind_of(tensor: &DLTensor) -> [u64; 2] {
    let (DLDevice { device_type, device_id }, DLDataType { code, bits, lanes }) =
        (tensor.device, tensor.dtype);
    let word = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
    let dtype = u32::from(code) | u32::from(bits) << 8 | u32::from(lanes) << 16;
    [word(device_type, device_id as u32), word(tensor.ndim, dtype)]
}

impl Layout {
    pub fn new(spec: &Spec, device: DLDevice) -> Result<Self> {
        let strides = |spec: &Spec| spec.strides().iter().map(|&stride| stride as i64).collect();
        let layout = Self {
            spec: spec.clone(),
            device,
            dtype: DLDataType::of(spec.dtype())?,
            shape: spec.shape().iter().map(|&extent| extent as i64).collect(),
            strides: strides(spec),
            row_major: strides(&Spec::tensor(spec.dtype(), spec.shape())?),
            is_empty: spec.shape().contains(&0),
            kind: [0; 2],
        };
        Ok(Self { kind: kind_of(&layout.describe()), ..layout })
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
    #[inline(always)]
    pub unsafe fn address_of(&self, tensor: &DLTensor) -> Result<*mut u8> {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_exactly(tensor) {
                self.require_alike(tensor)?;
            }
        }
        Ok(tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize))
    }

    /// Whether a tensor has data, and the very numbers that were prepared. Each tensor of each run is asked this.
    ///
    /// # Safety
    /// As for [`spec_of`].
    #[inline(always)]
    unsafe fn is_exactly(&self, tensor: &DLTensor) -> bool {
        let (shape, strides) = (tensor.shape, self.strides_of(tensor));
        // SAFETY: this is asked only once the ranks agree and both arrays are there.
        let difference = |axis| unsafe {
            *shape.add(axis) ^ *self.shape.get_unchecked(axis)
                | *strides.add(axis) ^ *self.strides.get_unchecked(axis)
        };
        let agree = |rank: usize| (0..rank).fold(0, |bits, axis| bits | difference(axis)) == 0;
        kind_of(tensor) == self.kind
            && !tensor.data.is_null()
            && !shape.is_null()
            && (shape.addr() | strides.addr()).is_multiple_of(align_of::<i64>())
            && // Each usual rank gets a few wide loads, and no loop.
            match self.shape.len() {
                1 => agree(1),
                2 => agree(2),
                3 => agree(3),
                4 => agree(4),
                rank => agree(rank),
            }
    }

    fn strides_of(&self, tensor: &DLTensor) -> *const i64 {
        if tensor.strides.is_null() { self.row_major.as_ptr() } else { tensor.strides }
    }

    /// Also takes a tensor that differs only where no element's address depends on it, or in a kind of memory that
    /// the device reaches. It leaves all wording to [`refuse`](Self::refuse).
    ///
    /// # Safety
    /// As for [`spec_of`].
    #[inline(never)]
    unsafe fn require_alike(&self, tensor: &DLTensor) -> Result<()> {
        let strides = self.strides_of(tensor);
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
