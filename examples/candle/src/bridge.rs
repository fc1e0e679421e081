//! Runs any fused function of f32 tensors on candle's storage, with no copy. The outputs lie one after
//! another, each row-major, in one new storage.

use candle_core::{CpuStorage, Error, Layout, Result, Shape};
use hotfuse::{DType, Device, DynFunction, PrepareOptions, RunOptions, Spec, Stream};

fn total(outputs: &[&Shape]) -> usize {
    outputs.iter().map(|shape| shape.elem_count()).sum()
}

/// # Safety
/// Each input must be the start of its layout's storage on the device, and `output` must have room for all
/// the outputs, on the terms of `Prepared::run_raw`.
unsafe fn run(
    function: &DynFunction,
    (device, stream): (Device, Stream),
    inputs: &[(*const f32, &Layout)],
    mut output: *mut f32,
    shapes: &[&Shape],
) -> hotfuse::Result<()> {
    let (mut specs, mut tensors, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for &(start, layout) in inputs {
        let strides: Vec<isize> = layout.stride().iter().map(|&stride| stride as isize).collect();
        specs.push(Spec::tensor(DType::F32, layout.dims())?.with_strides(strides)?);
        tensors.push(start.wrapping_add(layout.start_offset()).cast());
    }
    let mut options = PrepareOptions::new().stream(stream);
    for (index, shape) in shapes.iter().enumerate() {
        options = options.output(index, Spec::tensor(DType::F32, shape.dims())?);
        outputs.push(output.cast());
        output = output.wrapping_add(shape.elem_count());
    }
    // After the first call with these layouts, preparing is a look-up.
    let prepared = function.prepare_with(&device, &specs, &options)?;
    // SAFETY: the caller's promise.
    unsafe { prepared.run_raw(&tensors, &[], &outputs, &RunOptions::new().stream(stream)) }
}

pub fn on_cpu(
    function: &DynFunction,
    inputs: &[(&CpuStorage, &Layout)],
    outputs: &[&Shape],
) -> Result<CpuStorage> {
    let mut located = Vec::new();
    for &(storage, layout) in inputs {
        located.push((storage.as_slice::<f32>()?.as_ptr(), layout));
    }
    let place = (Device::cpu().map_err(Error::wrap)?, Stream::default());
    let mut values = Vec::with_capacity(total(outputs));
    // SAFETY: candle's layouts lie within their storage, and a run that succeeds writes every output.
    unsafe {
        run(function, place, &located, values.as_mut_ptr(), outputs).map_err(Error::wrap)?;
        values.set_len(total(outputs));
    }
    Ok(CpuStorage::F32(values))
}

#[cfg(feature = "cuda")]
pub fn on_cuda(
    function: &DynFunction,
    inputs: &[(&candle_core::CudaStorage, &Layout)],
    outputs: &[&Shape],
) -> Result<candle_core::CudaStorage> {
    use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};

    let gpu = &inputs[0].0.device;
    let stream = gpu.cuda_stream();
    // cudarc records each use of a buffer when its guard is dropped, which must be after the launch.
    let (mut located, mut guards) = (Vec::new(), Vec::new());
    for &(storage, layout) in inputs {
        let (start, guard) = storage.as_cuda_slice::<f32>()?.device_ptr(&stream);
        located.push((start as *const f32, layout));
        guards.push(guard);
    }
    let device = Device::cuda(stream.context().ordinal()).map_err(Error::wrap)?;
    // SAFETY: as on the CPU. The stream is candle's own, which orders every use and release of the buffers.
    unsafe {
        let mut values = gpu.alloc::<f32>(total(outputs))?;
        let (output, guard) = values.device_ptr_mut(&stream);
        let place = (device, Stream::from_raw(stream.cu_stream().cast()));
        run(function, place, &located, output as *mut f32, outputs).map_err(Error::wrap)?;
        drop(guard);
        Ok(candle_core::CudaStorage::wrap_cuda_slice(values, gpu.clone()))
    }
}
