//! A device's memory: allocating it, and copying to, from and within it.

use std::ptr;

use crate::Result;
use crate::host::HostBuffer;

/// Uninitialised memory of a device, aligned as scratch memory must be.
pub enum Buffer {
    /// In the host's memory.
    Host(HostBuffer),
    /// In a GPU's.
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::DeviceBuffer),
}

impl Buffer {
    /// The first byte's address.
    pub fn address(&self) -> usize {
        match self {
            Self::Host(buffer) => buffer.address(),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.address(),
        }
    }
}

/// Holds tensors. The provided methods are those of a device that works in the host's memory.
pub trait Memory {
    /// Allocates memory.
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        HostBuffer::new(bytes).map(Buffer::Host)
    }

    /// Sets memory to zero.
    ///
    /// # Safety
    /// The range must be memory of this device that nothing else uses meanwhile.
    unsafe fn zero(&self, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::write_bytes(to as *mut u8, 0, bytes) };
        Ok(())
    }

    /// Copies from the host.
    ///
    /// # Safety
    /// As for [`zero`](Self::zero).
    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to as *mut u8, from.len()) };
        Ok(())
    }

    /// Copies to the host, after all that was queued on the device's own stream.
    ///
    /// # Safety
    /// `from` must be this device's memory, which nothing writes meanwhile, and `to` must be writable.
    unsafe fn download(&self, from: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to, bytes) };
        Ok(())
    }

    /// Copies within the device.
    ///
    /// # Safety
    /// As for [`download`](Self::download) and [`zero`](Self::zero). The ranges must be apart.
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }
}
