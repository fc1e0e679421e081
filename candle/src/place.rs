//! The device that a call runs on, and its stream.

#[cfg(feature = "cuda")]
use std::sync::Arc;

#[cfg(feature = "cuda")]
use candle_core::cuda::cudarc::driver::{CudaStream, sys::CUstreamCaptureStatus};
use candle_core::{Device, Error, Result, Tensor, bail};
use hotfuse::{DeviceId, Stream};

/// The device that all of a call's tensors are on.
pub(crate) struct Place<'a> {
    pub device: &'a Device,
    #[cfg(feature = "cuda")]
    pub gpu_stream: Option<Arc<CudaStream>>,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn of(tensors: impl Iterator<Item = &'a Tensor>) -> Result<Self> {
        let mut devices = tensors.map(Tensor::device);
        let Some(device) = devices.next() else {
            bail!("a fused call needs a tensor, whose device it runs on")
        };
        if let Some(other) =
            devices.find(|other| !(other.is_cpu() && device.is_cpu() || other.same_device(device)))
        {
            let (lhs, rhs) = (device.location(), other.location());
            return Err(Error::DeviceMismatchBinaryOp { lhs, rhs, op: "a fused call" }.bt());
        }
        match device {
            Device::Cpu => Ok(Self {
                device,
                #[cfg(feature = "cuda")]
                gpu_stream: None,
            }),
            #[cfg(feature = "cuda")]
            Device::Cuda(gpu) => Ok(Self { device, gpu_stream: Some(gpu.cuda_stream()) }),
            _ => Err(unsupported(device)),
        }
    }

    #[inline]
    pub fn id(&self) -> DeviceId {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.gpu_stream {
            return DeviceId::Cuda(stream.context().ordinal());
        }
        DeviceId::Cpu
    }

    #[inline]
    pub fn stream(&self) -> Stream {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.gpu_stream {
            // SAFETY: cudarc's context is the primary one, and the device keeps its stream alive.
            return unsafe { Stream::from_raw(stream.cu_stream().cast()) };
        }
        Stream::default()
    }

    /// Whether the stream is being captured into a CUDA graph.
    pub fn is_capturing(&self) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let Some(stream) = &self.gpu_stream {
            let status = stream.capture_status().map_err(Error::wrap)?;
            return Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        }
        Ok(false)
    }
}

#[cold]
pub(crate) fn unsupported(device: &Device) -> Error {
    Error::msg(match device {
        Device::Cuda(_) => "hotfuse-candle was built without its `cuda` feature",
        _ => "hotfuse runs on the CPU and on CUDA, and not on Metal",
    })
}
