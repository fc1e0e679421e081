//! Tensors that hotfuse owns: making them, and reading them back.

mod storage;
mod views;

use std::sync::Arc;
use std::{fmt, slice};

use hotfuse_jit::Geometry;
use hotfuse_jit::host::{HostBuffer, vec_with_room};
pub(super) use storage::{Locks, Storage};

use super::element::bytes_of;
use super::view::holding;
use crate::error::ensure;
use crate::{DType, Device, Element, Error, Result, Spec};

/// An array in a device's memory.
///
/// Clones and views share that memory, so a call that writes to one changes them all. Threads may share
/// tensors freely: a call that writes waits for those that read or write the same memory.
#[derive(Clone)]
pub struct Tensor {
    pub(super) storage: Arc<Storage>,
    /// That of the element whose coordinates are all zero. Every element is initialised, and in the storage.
    pub(super) address: usize,
    pub(super) geometry: Geometry,
}

impl Tensor {
    /// A copy of row-major data.
    pub fn from_slice<T: Element>(device: &Device, data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::upload(device, holding(T::DTYPE, data.len(), shape.as_ref())?, bytes_of(data))
    }

    /// A copy of row-major, little-endian data. In a `Bool` tensor, any byte but zero is true.
    pub fn from_bytes(
        device: &Device,
        dtype: DType,
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let geometry = Geometry::dense(dtype.to_ir(), shape.as_ref())?;
        let (needed, given) = (geometry.bytes(), bytes.len());
        ensure!(needed == given, Shape, "{geometry} has {needed} bytes, but there are {given}");
        Self::upload(device, geometry, bytes)
    }

    /// A row-major tensor whose bytes `fill` writes, starting from zeros. On the host there is no copy.
    ///
    /// ```
    /// use hotfuse::{DType, Device, Error, Tensor};
    ///
    /// let x = Tensor::from_fill(&Device::reference()?, DType::U8, [3], |bytes| {
    ///     bytes[1] = 7;
    ///     Ok::<(), Error>(())
    /// })?;
    /// assert!(x.with_bytes(|bytes| bytes == [0, 7, 0])?);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`zeros`](Self::zeros), and whatever `fill` returns.
    pub fn from_fill<E: From<Error>>(
        device: &Device,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        if !device.is_host() {
            return Ok(Self::from_fill(&Device::reference()?, dtype, shape, fill)?.to_device(device)?);
        }
        let tensor = Self::zeros(device, dtype, shape)?;
        // SAFETY: the memory is the host's and initialised, and nothing else has the tensor yet.
        fill(unsafe { slice::from_raw_parts_mut(tensor.as_ptr(), tensor.geometry.bytes()) })?;
        Ok(tensor)
    }

    /// A row-major tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let geometry = Geometry::dense(dtype.to_ir(), shape.as_ref())?;
        // SAFETY: the memory is new, and is all cleared before the tensor is returned.
        unsafe {
            let tensor = Self::uninit(device, geometry)?;
            device.engine().backend().zero(tensor.address, tensor.geometry.bytes())?;
            Ok(tensor)
        }
    }

    /// # Safety
    /// The geometry must be dense, and all of it written before the tensor is read.
    pub(super) unsafe fn uninit(device: &Device, geometry: Geometry) -> Result<Self> {
        let storage = Storage::new(device, geometry.bytes())?;
        Ok(Self { address: storage.bounds().start, storage, geometry })
    }

    fn upload(device: &Device, geometry: Geometry, bytes: &[u8]) -> Result<Self> {
        assert!(geometry.is_row_major() && geometry.bytes() == bytes.len());
        // SAFETY: the memory is new, and the bytes fill it exactly.
        unsafe {
            let tensor = Self::uninit(device, geometry)?;
            if !bytes.is_empty() {
                device.engine().backend().upload(bytes, tensor.address)?;
            }
            Ok(tensor)
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_ir(self.geometry.dtype())
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        self.geometry.strides()
    }

    /// Its dtype, shape and strides.
    pub fn spec(&self) -> Spec {
        Spec::of(self.geometry.clone())
    }

    /// Where it lives.
    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    /// The address, in the device's memory, of the element whose coordinates are all zero.
    ///
    /// On a GPU, call [`Device::synchronize`] before another stream uses the memory, and finish that
    /// stream's work before the tensor is used or dropped.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The elements in row-major order. `T` must be the tensor's dtype.
    ///
    /// Any read of a GPU's tensor waits for the queued calls, and returns a fault in their data as an error.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.dtype(), DType, "cannot read a tensor of {} as {}", self.dtype(), T::DTYPE);
        self.read()
    }

    /// The elements in row-major order, as little-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.read()
    }

    /// Lends the row-major bytes, with no copy if they lie so on the host. `read` must not use the tensor,
    /// whose memory may be locked meanwhile.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        if !self.device().is_host() || !self.geometry.is_row_major() {
            return Ok(read(&self.to_bytes()?));
        }
        let _reading = self.storage.read();
        // SAFETY: the memory is the host's, initialised and dense, and is locked against writes.
        Ok(read(unsafe { slice::from_raw_parts(self.as_ptr(), self.geometry.bytes()) }))
    }

    /// A row-major copy on a device, which may be its own.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.with_bytes(|bytes| Self::from_bytes(device, self.dtype(), bytes, self.shape()))?
    }

    /// `T` is the tensor's own type or `u8`.
    fn read<T: Element>(&self) -> Result<Vec<T>> {
        let (geometry, bytes) = (&self.geometry, self.geometry.bytes());
        let count = bytes / size_of::<T>();
        let mut values = vec_with_room::<T>(count)?;
        if count == 0 {
            return Ok(values);
        }
        let (backend, to) = (self.device().engine().backend(), values.as_mut_ptr().cast::<u8>());
        let _reading = self.storage.read();
        // SAFETY: the tensor is in its storage, which is locked. The vector has room for every element,
        // and any bits are a value of `T` once bools are 0 or 1.
        unsafe {
            if geometry.is_row_major() {
                backend.download(self.address, to, bytes)?;
            } else if self.device().is_host() {
                geometry.gather(self.address, to);
            } else {
                let span = geometry.span();
                let staged = HostBuffer::new(span.len())?;
                backend.download(
                    self.address.wrapping_add_signed(span.start),
                    staged.address() as *mut u8,
                    span.len(),
                )?;
                geometry.gather(staged.address().wrapping_add_signed(-span.start), to);
            }
            if self.dtype() == DType::Bool {
                slice::from_raw_parts_mut(to, bytes).iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            values.set_len(count);
        }
        backend.take_fault()?;
        Ok(values)
    }

    /// A copy of the whole storage, viewed in the same way.
    pub(super) fn duplicate(&self) -> Result<Self> {
        let from = self.storage.bounds();
        let storage = Storage::new(self.device(), from.len())?;
        let _reading = self.storage.read();
        // SAFETY: the source is locked, and the destination is new and of the same size.
        unsafe { self.device().engine().backend().copy(from.start, storage.bounds().start, from.len())? };
        let address = storage.bounds().start + (self.address - from.start);
        Ok(Self { storage, address, geometry: self.geometry.clone() })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.geometry, self.device())
    }
}
