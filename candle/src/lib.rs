//! Fused functions of [candle](https://github.com/huggingface/candle)'s tensors, with gradients, on the CPU and on
//! CUDA.
//!
//! ```
//! use candle_core::{Device, Var};
//!
//! let snake = hotfuse_candle::fuse(|[x, a]| x + (a * x).sin().square() / a);
//!
//! let x = Var::new(&[0.0_f32, 0.0], &Device::cuda_if_available(0)?)?;
//! let [y] = snake.call([&x, &0.5])?;
//! let gradients = y.sum_all()?.backward()?;
//! assert_eq!(gradients.get(&x).unwrap().to_vec1::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! The closure is written with [`hotfuse::Expr`]. Its kernels read candle's memory where it lies, with any strides, and
//! run on candle's stream. [`ops`] has the usual layers of a transformer, and [`AdamW`] updates all parameters at once.

mod autograd;
mod function;
mod input;
mod lists;
mod locks;
mod memory;
pub mod ops;
mod optimizer;
mod place;
mod prepare;
mod run;

pub use function::{DynFunction, Function, fuse};
pub use hotfuse;
pub use input::Input;
pub use optimizer::AdamW;

#[cfg(doctest)]
#[doc = include_str!("../../docs/candle.md")]
struct Manual;
