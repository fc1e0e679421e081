//! Gets pointers into any number of candle's storages at once, under candle's own locks and cudarc's events.

use std::cell::Cell;
use std::ptr;

use candle_core::backend::BackendDevice;
use candle_core::cpu_backend::CpuDevice;
use candle_core::{
    CpuStorage, DType, Device, Error, InplaceOp1, Layout, Result, Shape, Storage, Tensor, bail,
};

use crate::Few;

/// What hotfuse asks of a caller's stack, and some to spare.
const STACK_ROOM: usize = 320 << 10;
const STACK_GROWTH: usize = 4 << 20;

enum Loan<'a> {
    Read(&'a Tensor),
    Write(&'a Tensor),
    /// A storage that no tensor has yet.
    Fresh(&'a mut Storage),
}

/// # Safety
/// The elements are uninitialised.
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

pub(crate) fn unsupported(device: &Device) -> Error {
    Error::msg(match device {
        Device::Cuda(_) => "hotfuse-candle was built without its `cuda` feature",
        _ => "hotfuse runs on the CPU and on CUDA, and not on Metal",
    })
}

/// The tensors and storages that a call needs, in its own order.
#[derive(Default)]
pub(crate) struct Loans<'a>(Few<Request<'a>>);

struct Request<'a> {
    number: usize,
    storage: *const Storage,
    loan: Loan<'a>,
}

impl<'a> Loans<'a> {
    pub fn read(&mut self, tensor: &'a Tensor) {
        self.add(&raw const *tensor.storage_and_layout().0, Loan::Read(tensor));
    }

    pub fn write(&mut self, tensor: &'a Tensor) {
        self.add(&raw const *tensor.storage_and_layout().0, Loan::Write(tensor));
    }

    pub fn fill(&mut self, storage: &'a mut Storage) {
        self.add(storage, Loan::Fresh(storage));
    }

    fn add(&mut self, storage: *const Storage, loan: Loan<'a>) {
        self.0.push(Request { number: self.0.len(), storage, loan });
    }

    /// Calls `work` with a pointer to the first element of each.
    pub fn with_pointers(&mut self, work: &dyn Fn(&[*mut u8]) -> Result<()>) -> Result<()> {
        let mut pointers = Few::from_elem(ptr::null_mut(), self.0.len());
        // candle's own writes take their locks in this order too. Of the loans of one storage, one that writes is first.
        self.0.sort_unstable_by_key(|request| (request.storage, matches!(request.loan, Loan::Read(_))));
        hold(&mut self.0, &mut pointers, work)
    }
}

/// Locks the first storage once for all its loans, and goes on to the next while it has the lock. It recurses, since
/// candle lends a storage for writing only to a callback.
fn hold(
    requests: &mut [Request<'_>],
    pointers: &mut [*mut u8],
    work: &dyn Fn(&[*mut u8]) -> Result<()>,
) -> Result<()> {
    let Some((first, rest)) = requests.split_first_mut() else { return work(pointers) };
    let sharing = rest.iter().take_while(|other| other.storage == first.storage).count();
    let (sharing, rest) = rest.split_at_mut(sharing);
    let own = first.loan.tensor();
    let tensors = sharing.iter().map(|other| (other.number, other.loan.tensor()));
    let tensors = tensors.chain([(first.number, own)]);
    let go_on: Then = &mut |start, elements| {
        for (number, tensor) in tensors.clone() {
            pointers[number] = start.wrapping_add(tensor.map_or(Ok(0), |tensor| offset(tensor, elements))?);
        }
        stacker::maybe_grow(STACK_ROOM, STACK_GROWTH, || hold(rest, pointers, work))
    };
    match &mut first.loan {
        Loan::Read(tensor) => match &*tensor.storage_and_layout().0 {
            Storage::Cpu(storage) => cpu::read(storage, go_on),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => cuda::read(storage, go_on),
            _ => Err(unsupported(tensor.device())),
        },
        Loan::Write(tensor) => tensor.inplace_op1(&Writer(Cell::new(Some(go_on)))),
        Loan::Fresh(Storage::Cpu(storage)) => cpu::write(storage, go_on),
        #[cfg(feature = "cuda")]
        Loan::Fresh(Storage::Cuda(storage)) => cuda::write(storage, go_on),
        Loan::Fresh(storage) => Err(unsupported(&storage.device())),
    }
}

impl<'a> Loan<'a> {
    fn tensor(&self) -> Option<&'a Tensor> {
        match *self {
            Self::Read(tensor) | Self::Write(tensor) => Some(tensor),
            Self::Fresh(_) => None,
        }
    }
}

/// The bytes before a tensor's first element. `Tensor::from_storage` takes any shape, so safe code can make a tensor
/// that reaches past its storage.
fn offset(tensor: &Tensor, elements: usize) -> Result<usize> {
    let start = tensor.layout().start_offset();
    let axes = tensor.dims().iter().zip(tensor.stride());
    let last = axes.fold(start, |last, (extent, stride)| last + extent.saturating_sub(1) * stride);
    if tensor.elem_count() > 0 && last >= elements {
        bail!("a tensor of shape {:?} reaches past the {elements} elements of its storage", tensor.shape())
    }
    Ok(start * tensor.dtype().size_in_bytes())
}

/// What is done with a storage's start and its number of elements.
type Then<'a> = &'a mut dyn FnMut(*mut u8, usize) -> Result<()>;

struct Writer<'a>(Cell<Option<Then<'a>>>);

impl InplaceOp1 for Writer<'_> {
    fn name(&self) -> &'static str {
        "a fused call"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        cpu::write(storage, self.0.take().expect("candle runs an operation once"))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut candle_core::CudaStorage, _: &Layout) -> Result<()> {
        cuda::write(storage, self.0.take().expect("candle runs an operation once"))
    }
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

mod cpu {
    use super::{CpuStorage, Result, Then};

    pub fn read(storage: &CpuStorage, then: Then) -> Result<()> {
        with_buffer!(CpuStorage, storage, |values| then(values.as_ptr().cast_mut().cast(), values.len()))
    }

    pub fn write(storage: &mut CpuStorage, then: Then) -> Result<()> {
        with_buffer!(CpuStorage, storage, |values| then(values.as_mut_ptr().cast(), values.len()))
    }
}

/// cudarc records a buffer's use when the guard of its pointer is dropped, which must be after the launch.
#[cfg(feature = "cuda")]
mod cuda {
    use candle_core::CudaStorage;
    use candle_core::cuda::CudaStorageSlice;
    use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};

    use super::{Result, Then};

    pub fn read(storage: &CudaStorage, then: Then) -> Result<()> {
        let stream = storage.device.cuda_stream();
        let (elements, (start, _guard)) =
            with_buffer!(CudaStorageSlice, &storage.slice, |slice| (slice.len(), slice.device_ptr(&stream)));
        then(start as *mut u8, elements)
    }

    pub fn write(storage: &mut CudaStorage, then: Then) -> Result<()> {
        let stream = storage.device.cuda_stream();
        let (elements, (start, _guard)) = with_buffer!(CudaStorageSlice, &mut storage.slice, |slice| (
            slice.len(),
            slice.device_ptr_mut(&stream)
        ));
        then(start as *mut u8, elements)
    }
}
