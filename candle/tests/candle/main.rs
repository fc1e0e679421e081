//! Checks against candle's own operations, on the device that `HOTFUSE_DEVICE` names.

mod calls;
#[cfg(feature = "cuda")]
mod gpu;
mod gradients;
mod operations;
mod optimizer;
#[path = "../../examples/transformer/setting.rs"]
mod setting;
mod support;
mod threads;
