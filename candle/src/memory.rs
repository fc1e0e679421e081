//! Allocates candle's storages, and gets pointers into them under cudarc's events.

use candle_core::backend::BackendDevice;
use candle_core::cpu_backend::CpuDevice;
#[cfg(feature = "cuda")]
use candle_core::cuda::CudaStorageSlice;
#[cfg(feature = "cuda")]
use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut, SyncOnDrop};
use candle_core::{CpuStorage, DType, Device, Error, Result, Shape, Storage, Tensor};

use crate::place::{Place, unsupported};

/// # Safety
/// The elements are uninitialised.
#[inline]
pub(crate) unsafe fn allocate(device: &Device, shape: &Shape, dtype: DType) -> Result<Storage> {
    // SAFETY: the caller's promise.
    unsafe {
        match device {
            Device::Cpu => CpuDevice.alloc_uninit(shape, dtype).map(Storage::Cpu),
            Device::Cuda(gpu) => gpu.alloc_uninit(shape, dtype).map(Storage::Cuda),
            Device::Metal(_) => Err(unsupported(device)),
        }
    }
}

/// The elements from a tensor's first to its last, both included.
pub(crate) fn span(tensor: &Tensor) -> usize {
    let axes = tensor.dims().iter().zip(tensor.stride());
    if tensor.elem_count() == 0 {
        0
    } else {
        axes.fold(1, |span, (extent, stride)| span + (extent - 1) * stride)
    }
}

/// The memory of a storage.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub start: *mut u8,
    elements: usize,
    element_bytes: usize,
}

impl Region {
    #[inline(always)]
    fn of<T>(start: *const T, elements: usize) -> Self {
        Self { start: start.cast_mut().cast(), elements, element_bytes: size_of::<T>() }
    }

    /// The first element of one of the storage's tensors, which has this [`span`]. `Tensor::from_storage` takes any
    /// shape, so safe code can make a tensor that reaches past its storage.
    #[inline(always)]
    pub fn locate(self, tensor: &Tensor, span: usize) -> Result<*mut u8> {
        let start = tensor.layout().start_offset();
        if span > self.elements.saturating_sub(start) {
            return Err(past_the_end(tensor, self.elements));
        }
        Ok(self.start.wrapping_add(start * self.element_bytes))
    }
}

#[cold]
fn past_the_end(tensor: &Tensor, elements: usize) -> Error {
    let shape = tensor.shape();
    Error::msg(format!("a tensor of shape {shape:?} reaches past the {elements} elements of its storage"))
}

/// Evaluates `$body` with the typed buffer of a storage of either kind.
macro_rules! with_buffer {
    ($Kind:ident, $storage:expr, |$buffer:ident| $body:expr) => {
        with_buffer!($Kind, $storage, $buffer, $body, U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($Kind:ident, $storage:expr, $buffer:ident, $body:expr, $($dtype:ident)+) => {
        match $storage {
            $($Kind::$dtype($buffer) => $body,)+
        }
    };
}

/// cudarc records a buffer's use when this is dropped, which must be after the launch.
#[cfg(feature = "cuda")]
pub(crate) type Loan<'a> = SyncOnDrop<'a>;
/// The CPU has none.
#[cfg(not(feature = "cuda"))]
pub(crate) type Loan<'a> = &'a std::convert::Infallible;

/// Defines a function that gives a storage's region. Its `keep` must hold any loan until after the launch.
macro_rules! lender {
    ($name:ident, $on_cpu:ident, $on_gpu:ident $(, $mut:tt)?) => {
        #[inline(always)]
        #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
        pub(crate) fn $name<'a>(
            storage: &'a $($mut)? Storage,
            place: &'a Place,
            keep: impl FnOnce(Loan<'a>),
        ) -> Result<Region> {
            match (storage, place) {
                (Storage::Cpu(storage), _) => {
                    Ok(with_buffer!(CpuStorage, storage, |values| Region::of(values.$on_cpu(), values.len())))
                }
                #[cfg(feature = "cuda")]
                (Storage::Cuda(storage), Place { gpu_stream: Some(stream), .. }) => {
                    let (region, loan) = with_buffer!(CudaStorageSlice, &$($mut)? storage.slice, |slice| {
                        let (elements, element_bytes) = (slice.len(), element_bytes(slice));
                        let (start, loan) = slice.$on_gpu(stream);
                        (Region { start: start as *mut u8, elements, element_bytes }, loan)
                    });
                    keep(loan);
                    Ok(region)
                }
                _ => Err(unsupported(place.device)),
            }
        }
    };
}

lender!(readable, as_ptr, device_ptr);
lender!(writable, as_mut_ptr, device_ptr_mut, mut);

#[cfg(feature = "cuda")]
fn element_bytes<T>(_: &CudaSlice<T>) -> usize {
    size_of::<T>()
}
