//! The Snake activation, `x + sin(a * x)^2 / a`, as a custom operation of candle. Forward and backward are
//! each one fused pass over candle's own memory.
//!
//! `cargo run --manifest-path examples/candle/Cargo.toml`, with `--features cuda` for a GPU.

mod bridge;

use std::sync::LazyLock;

use candle_core::{CpuStorage, CustomOp2, CustomOp3, Device, Layout, Result, Shape, Tensor, Var};
use hotfuse::{Expr, Function};

fn snake(x: Expr, a: Expr) -> Expr {
    x + (a * x).sin().square() / a
}

static FORWARD: LazyLock<Function<2, 1>> = LazyLock::new(|| hotfuse::fuse(|[x, a]| snake(x, a)));
static BACKWARD: LazyLock<Function<3, 2>> =
    LazyLock::new(|| hotfuse::fuse(|[x, a, g]| snake(x, a).grad([x, a], g)));

struct Snake;

impl CustomOp2 for Snake {
    fn name(&self) -> &'static str {
        "snake"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        lx: &Layout,
        a: &CpuStorage,
        la: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let shape = lx.shape().broadcast_shape_binary_op(la.shape(), "snake")?;
        Ok((bridge::on_cpu(&FORWARD, &[(x, lx), (a, la)], &[&shape])?, shape))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        x: &candle_core::CudaStorage,
        lx: &Layout,
        a: &candle_core::CudaStorage,
        la: &Layout,
    ) -> Result<(candle_core::CudaStorage, Shape)> {
        let shape = lx.shape().broadcast_shape_binary_op(la.shape(), "snake")?;
        Ok((bridge::on_cuda(&FORWARD, &[(x, lx), (a, la)], &[&shape])?, shape))
    }

    fn bwd(
        &self,
        x: &Tensor,
        a: &Tensor,
        _y: &Tensor,
        g: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        // A custom operation has one result, so the two gradients share a buffer and become views of it.
        let both = x.apply_op3_no_bwd(a, g, &SnakeBackward)?;
        let dx = both.narrow(0, 0, x.elem_count())?.reshape(x.shape())?;
        let da = both.narrow(0, x.elem_count(), a.elem_count())?.reshape(a.shape())?;
        Ok((Some(dx), Some(da)))
    }
}

struct SnakeBackward;

fn flat(x: &Layout, a: &Layout) -> Shape {
    (x.shape().elem_count() + a.shape().elem_count()).into()
}

impl CustomOp3 for SnakeBackward {
    fn name(&self) -> &'static str {
        "snake-backward"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        lx: &Layout,
        a: &CpuStorage,
        la: &Layout,
        g: &CpuStorage,
        lg: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        Ok((
            bridge::on_cpu(&BACKWARD, &[(x, lx), (a, la), (g, lg)], &[lx.shape(), la.shape()])?,
            flat(lx, la),
        ))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        x: &candle_core::CudaStorage,
        lx: &Layout,
        a: &candle_core::CudaStorage,
        la: &Layout,
        g: &candle_core::CudaStorage,
        lg: &Layout,
    ) -> Result<(candle_core::CudaStorage, Shape)> {
        Ok((
            bridge::on_cuda(&BACKWARD, &[(x, lx), (a, la), (g, lg)], &[lx.shape(), la.shape()])?,
            flat(lx, la),
        ))
    }
}

fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let x = Var::randn(0.0_f32, 1.0, (4, 101, 8), &device)?;
    let a = Var::rand(0.5_f32, 1.5, (8, 1), &device)?;
    // A transposed slice is read where it lies.
    let input = x.narrow(1, 1, 100)?.transpose(1, 2)?;

    let fused = input.apply_op2(&a, Snake)?;
    let plain = (&input + input.broadcast_mul(&a)?.sin()?.sqr()?.broadcast_div(&a)?)?;
    let results = |y: Tensor| -> Result<Vec<Tensor>> {
        let mut gradients = y.sqr()?.sum_all()?.backward()?;
        Ok([Some(y), gradients.remove(&x), gradients.remove(&a)].into_iter().flatten().collect())
    };
    let (fused, plain) = (results(fused)?, results(plain)?);
    for (index, name) in ["y", "dx", "da"].into_iter().enumerate() {
        let largest = |tensor: &Tensor| tensor.abs()?.max_all()?.to_scalar::<f32>();
        let error = largest(&(&fused[index] - &plain[index])?)? / largest(&plain[index])?;
        println!("{name}: {:?}, within {error:.1e} of candle's own", fused[index].shape());
        assert!(error < 1e-4);
    }
    Ok(())
}
