//! The device and the made-up data that the example, the tests and the benchmark share.

use candle_core::{Device, Error, Result, Shape, Tensor};
use hotfuse_candle::hotfuse::{self, DeviceId};

/// What `HOTFUSE_DEVICE` names, else a GPU if one works, else the CPU.
pub fn device() -> Result<Device> {
    match hotfuse::Device::auto().map_err(Error::wrap)?.id() {
        DeviceId::Cuda(ordinal) => Device::new_cuda(ordinal),
        _ => Ok(Device::Cpu),
    }
}

/// Uniform from -1 to 1, and the same for one seed on every device. candle cannot seed its CPU.
pub fn uniform(shape: impl Into<Shape>, seed: u64, device: &Device) -> Result<Tensor> {
    let (shape, mut rng) = (shape.into(), fastrand::Rng::with_seed(seed));
    let values = (0..shape.elem_count()).map(|_| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_vec(values, shape, device)
}
