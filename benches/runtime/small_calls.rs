//! The host's time for three operations on 1,024 values, beside a bare launch on a GPU.

use std::ffi::c_void;
use std::ptr;
use std::time::Instant;

use anyhow::Result;
use cudarc::driver::{CudaContext, result, sys};
use hotfuse::{DType, Device, DeviceId, RunOptions, Stream, Tensor};
use hotfuse_jit::cuda::driver::Driver;
use hotfuse_jit::cuda::nvrtc::Nvrtc;

use crate::{median, row};

const BARE: &str = "extern \"C\" __global__ void bare(const float4* x, const float4* b, float4* y) {
    y[threadIdx.x] = x[threadIdx.x];
}";

/// Reports the median batch. A batch is shorter than a GPU's queue, so that no launch waits for room.
fn time(what: &str, mut call: impl FnMut() -> Result<()>, finish: impl Fn() -> Result<()>) -> Result<()> {
    const BATCH: u32 = 200;

    let mut batch = |_| {
        let start = Instant::now();
        (0..BATCH).try_for_each(|_| call())?;
        let elapsed = start.elapsed();
        finish().map(|()| (elapsed.as_secs_f64() * 1e6) / f64::from(BATCH))
    };
    row(what, format!("{:.2} µs", median((0..201).map(&mut batch).collect::<Result<_>>()?)));
    Ok(())
}

pub fn report(device: &Device) -> Result<()> {
    let function = hotfuse::fuse(|[x, b]| (x * 2.0 + b).relu());
    let zeros = || Tensor::zeros(device, DType::F32, [1024]);
    let (x, b, y) = (zeros()?, zeros()?, zeros()?);
    let prepared = function.prepare(device, &[x.spec(), b.spec()])?;
    let raw = |options: RunOptions| {
        // SAFETY: the tensors are as prepared, and each stream is finished before another uses them.
        Ok(unsafe { prepared.run_raw(&[x.as_ptr(), b.as_ptr()], &[], &[y.as_ptr()], &options) }?)
    };

    let finish = || Ok(device.synchronize()?);
    time("An ordinary small call, allocating its output", || Ok(function.call([&x, &b]).map(drop)?), finish)?;
    time(
        "A prepared small call, on tensors",
        || Ok(prepared.run(&[(&x).into(), (&b).into()], &[(&y).into()])?),
        finish,
    )?;
    let DeviceId::Cuda(ordinal) = device.id() else {
        return time("A prepared small call, on pointers", || raw(RunOptions::new()), finish);
    };

    let stream = CudaContext::new(ordinal)?.new_stream()?;
    let finish = || Ok(stream.synchronize()?);
    // SAFETY: the stream is of the primary context, and outlives its uses.
    let options = RunOptions::new().stream(unsafe { Stream::from_raw(stream.cu_stream().cast()) });
    time("A prepared small call, on pointers and the caller's stream", || raw(options), finish)?;

    let driver = Driver::get()?;
    let image =
        Nvrtc::find(Some(driver.version / 1000))?.compile(BARE, driver.describe(ordinal)?.gpu.arch)?;
    let mut pointers = [x.as_ptr(), b.as_ptr(), y.as_ptr()];
    let mut parameters = pointers.each_mut().map(|pointer| ptr::from_mut(pointer).cast::<c_void>());
    // SAFETY: the context is current, and the kernel's 256 threads stay within the three tensors.
    unsafe {
        let module = result::module::load_data(image.bytes.as_ptr().cast())?;
        let kernel = result::module::get_function(module, c"bare".into())?;
        let launch = || {
            let (stream, parameters) = (stream.cu_stream(), parameters.as_mut_ptr());
            Ok(sys::cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, stream, parameters, ptr::null_mut())
                .result()?)
        };
        time("A bare `cuLaunchKernel`", launch, finish)
    }
}
