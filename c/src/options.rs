//! What a host may say, beyond the tensors, when it prepares a call and when it runs one.

use std::ffi::c_void;
use std::ptr;

use hotfuse::{OnFault, PrepareOptions, RunOptions, Stream};

use crate::dlpack::{DLDevice, DLTensor};
use crate::layout::spec_of;
use crate::pointer::{many, one};
use crate::status::{Result, bail};

/// Declares that an output will be written over an input. Both are numbered from 0, scalars included.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hotfuse_in_place {
    /// The output, which takes the input's layout.
    pub output: usize,
    /// The input.
    pub input: usize,
}

/// Declares the strides that an output will have.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hotfuse_output_layout {
    /// The output, numbered from 0.
    pub output: usize,
    /// Its device, dtype, shape and strides. The data is ignored.
    pub tensor: *const DLTensor,
}

/// All zeros mean dense outputs that overlap no input, and the legacy default stream.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct hotfuse_prepare_options {
    /// The outputs that go over inputs.
    pub in_place: *const hotfuse_in_place,
    /// How many there are.
    pub in_place_count: usize,
    /// The outputs that the host lays out.
    pub layouts: *const hotfuse_output_layout,
    /// How many there are.
    pub layout_count: usize,
    /// The host's `CUstream` or `cudaStream_t`. If it is being captured, nothing waits for the GPU.
    pub stream: *mut c_void,
}

impl hotfuse_prepare_options {
    /// Where the outputs go. The stream is left out, so the result may outlive it.
    ///
    /// # Safety
    /// The header's contract must hold for the pointers.
    pub(crate) unsafe fn places(&self, device: DLDevice) -> Result<PrepareOptions> {
        // SAFETY: the caller's promise.
        let (in_place, layouts) = unsafe {
            (
                many(self.in_place, self.in_place_count, "`in_place`")?,
                many(self.layouts, self.layout_count, "`layouts`")?,
            )
        };
        let mut placed: Vec<_> = in_place.iter().map(|pair| pair.output).collect();
        placed.extend(layouts.iter().map(|layout| layout.output));
        placed.sort_unstable();
        if let Some(pair) = placed.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(HOTFUSE_ERROR_ARGUMENT, "the options place output {} twice", pair[0]);
        }
        let mut options = PrepareOptions::new();
        for &hotfuse_in_place { output, input } in in_place {
            options = options.in_place(output, input);
        }
        for &hotfuse_output_layout { output, tensor } in layouts {
            // SAFETY: the caller's promise.
            let spec = unsafe { one(tensor, "`tensor`").and_then(|tensor| spec_of(tensor, device)) };
            options = options
                .output(output, spec.map_err(|failure| failure.about(format_args!("output {output}")))?);
        }
        Ok(options)
    }
}

/// What a run on a GPU does about a fault in its data, such as a class that is out of range. On a CPU the run
/// returns `HOTFUSE_ERROR_DATA`.
pub type hotfuse_on_fault = u32;
/// The kernel prints the fault and fails an assertion, which ruins the CUDA context.
pub const HOTFUSE_FAULT_ASSERT: hotfuse_on_fault = 0;
/// The device keeps the first fault for `hotfuse_device_take_fault`.
pub const HOTFUSE_FAULT_REPORT: hotfuse_on_fault = 1;

/// All zeros mean the legacy default stream, scratch memory from hotfuse's pool, `HOTFUSE_FAULT_ASSERT` and hotfuse's threads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct hotfuse_run_options {
    /// The `CUstream` or `cudaStream_t` to queue the run on, of the GPU's primary context. A CPU ignores it.
    pub stream: *mut c_void,
    /// The host's scratch memory on the call's device, aligned to 256 bytes. It must overlap no tensor.
    pub scratch: *mut c_void,
    /// Its size: at least what `hotfuse_call_scratch_bytes` gives.
    pub scratch_bytes: usize,
    /// What a GPU does about a fault in the data.
    pub on_fault: hotfuse_on_fault,
    /// Whether a CPU's kernels run on the calling thread's OpenMP team. A host that uses OpenMP itself should set it.
    pub openmp: bool,
}

impl hotfuse_run_options {
    /// # Safety
    /// The stream must be as [`Stream::from_raw`] asks.
    #[inline]
    pub(crate) unsafe fn to_rust(self) -> Result<RunOptions> {
        let on_fault = match self.on_fault {
            HOTFUSE_FAULT_ASSERT => OnFault::Assert,
            HOTFUSE_FAULT_REPORT => OnFault::Report,
            other => bail!(HOTFUSE_ERROR_ARGUMENT, "`on_fault` is {other}, which is no hotfuse_on_fault"),
        };
        // SAFETY: the caller's promise.
        let options = RunOptions::new().stream(unsafe { Stream::from_raw(self.stream) }).on_fault(on_fault);
        let options = options.openmp(self.openmp);
        let lends_scratch = (self.scratch, self.scratch_bytes) != (ptr::null_mut(), 0);
        Ok(if lends_scratch { options.scratch(self.scratch.cast(), self.scratch_bytes) } else { options })
    }
}
