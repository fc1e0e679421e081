//! A host program that owns its GPU memory and its stream, through cudarc. It runs a fused gradient on its
//! own buffers, captures that in a CUDA graph, and replays it.

use std::error::Error;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use hotfuse::{DType, Device, RunOptions, Spec, Stream};

const SHAPE: [usize; 4] = [8, 16, 32, 32];
const COUNT: usize = 8 * 16 * 32 * 32;

fn address<T>(slice: &CudaSlice<T>, stream: &CudaStream) -> *mut u8 {
    slice.device_ptr(stream).0 as *mut u8
}

fn main() -> Result<(), Box<dyn Error>> {
    // This comes first because it reports a missing driver as an error, where cudarc would panic.
    let device = Device::cuda(0)?;
    let backward = hotfuse::fuse(|[x, alpha, g]| x.prelu(alpha).grad([x, alpha], g));
    let image = Spec::tensor(DType::F32, SHAPE)?;
    let prepared = backward.prepare(&device, &[image.clone(), Spec::tensor(DType::F32, [16])?, image])?;

    let stream = CudaContext::new(0)?.new_stream()?;
    let signs: Vec<f32> = (0..COUNT).map(|index| if index % 2 == 0 { 1.0 } else { -1.0 }).collect();
    let (x, alpha) = (stream.clone_htod(&signs)?, stream.clone_htod(&[0.25_f32; 16])?);
    let mut g = stream.alloc_zeros::<f32>(COUNT)?;
    let (dx, dalpha) = (stream.alloc_zeros::<f32>(COUNT)?, stream.alloc_zeros::<f32>(16)?);
    let scratch = stream.alloc_zeros::<u8>(prepared.scratch_bytes().max(1))?;

    let inputs = [&x, &alpha, &g].map(|slice| address(slice, &stream).cast_const());
    let outputs = [&dx, &dalpha].map(|slice| address(slice, &stream));
    // SAFETY: cudarc's streams are of the primary context, and this one outlives the options.
    let options = RunOptions::new().stream(unsafe { Stream::from_raw(stream.cu_stream().cast()) });
    let options = options.scratch(address(&scratch, &stream), scratch.len());

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: the buffers are as prepared, outlive the graph, and are used on this stream alone.
    unsafe { prepared.run_raw(&inputs, &[], &outputs, &options) }?;
    let graph =
        stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
    let graph = graph.ok_or("nothing was captured")?;

    for seed in [1.0_f32, 2.0, 4.0] {
        stream.memcpy_htod(&vec![seed; COUNT], &mut g)?;
        graph.launch()?;
        let (dx, dalpha) = (stream.clone_dtoh(&dx)?, stream.clone_dtoh(&dalpha)?);
        stream.synchronize()?;
        println!("g = {seed}: dx starts {:?}, dalpha starts {:?}", &dx[..2], &dalpha[..2]);
        assert!(dx.chunks(2).all(|pair| pair == [seed, seed / 4.0]));
        assert_eq!(dalpha, [-seed * (COUNT / 16 / 2) as f32; 16]);
    }
    Ok(())
}
