//! What only a GPU can show.

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use crate::support::*;

#[test]
fn tensors_on_two_devices_are_refused() -> Result<()> {
    let (there, here) =
        (Tensor::zeros(2, DType::F32, &Device::new_cuda(0)?)?, Tensor::zeros(2, DType::F32, &Device::Cpu)?);
    let add = fuse(|[a, b]| a + b);
    assert_refused(add.call([&there, &here]), "device mismatch");
    assert_refused(add.call_into(&[&there, &there], &[&here]), "device mismatch");
    Ok(())
}

#[test]
fn calls_keep_their_place_among_candles_kernels_on_its_stream() -> Result<()> {
    let step = fuse(|[x]| x + 1);
    for device in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        let mut x = Tensor::zeros(1 << 24, DType::F32, &device)?;
        for _ in 0..100 {
            [x] = step.call([&(x + 2.0)?])?;
        }
        assert_eq!([x.min_all()?, x.max_all()?].map(|bound| floats(&bound)), [[300.0]; 2]);
    }
    Ok(())
}

#[test]
#[ignore = "must run alone: another test that opens a device would end the capture"]
fn a_graph_captures_a_call_but_no_draw_that_would_repeat() -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    let gpu = device.as_cuda_device()?;
    // SAFETY: this device's tensors are only used on its one stream. A capture cannot wait for cudarc's events.
    unsafe { gpu.disable_event_tracking() };
    let (stream, x) = (gpu.cuda_stream(), Tensor::zeros(64, DType::F32, &device)?);
    let (step, dropout) = (fuse(|[x]| x + 1), fuse(|[x]| x.dropout(0.5)));
    step.call_into(&[&x], &[&x])?;
    dropout.call([&x])?;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).w()?;
    step.call_into(&[&x], &[&x])?;
    assert_refused(dropout.call_into(&[&x], &[&x]), "would draw the same numbers");
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags).w()?.unwrap();
    (0..3).try_for_each(|_| graph.launch()).w()?;
    assert_eq!(floats(&x), [4.0; 64]);
    Ok(())
}
