//! The CUDA back end: [`emit`] writes source, NVRTC compiles it, and the device launches it.

pub mod emit;

#[cfg(feature = "cuda")]
mod arch;
#[cfg(feature = "cuda")]
mod clusters;
#[cfg(feature = "cuda")]
pub mod compiler;
#[cfg(feature = "cuda")]
mod device;
#[cfg(feature = "cuda")]
pub mod driver;
#[cfg(feature = "cuda")]
mod exit;
#[cfg(feature = "cuda")]
mod faults;
#[cfg(feature = "cuda")]
mod in_flight;
#[cfg(feature = "cuda")]
mod memory;
#[cfg(feature = "cuda")]
mod module;
#[cfg(feature = "cuda")]
pub mod nvrtc;
#[cfg(feature = "cuda")]
mod placement;
#[cfg(feature = "cuda")]
mod recycler;
#[cfg(feature = "cuda")]
mod search;
#[cfg(feature = "cuda")]
mod sys;
#[cfg(feature = "cuda")]
mod timer;

#[cfg(feature = "cuda")]
pub use {device::CudaBackend, exit::finish_compiling, memory::DeviceBuffer, search::add_package_folder};
