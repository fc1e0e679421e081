//! An activation of your own, with its gradient. Forward and backward are one kernel each.

use hotfuse::{Device, Expr, Result, Tensor, fuse};

/// Snake, with a learnt frequency for each channel: `x + sin(a * x)^2 / a`.
fn snake(x: Expr, frequency: Expr) -> Expr {
    let a = frequency.unsqueeze(-1);
    x + (a * x).sin().square() / a
}

/// Runs the example, and checks it against the derivative worked out by hand.
pub fn run(device: &Device) -> Result<()> {
    let forward = fuse(|[x, a]| snake(x, a));
    let backward = fuse(|[x, a, g]| snake(x, a).grad([x, a], g));

    let values: Vec<f32> = (0..2 * 3 * 50).map(|i| (i as f32 * 0.37).cos()).collect();
    let frequencies = [0.5_f32, 1.0, 2.0];
    let x = Tensor::from_slice(device, &values, [2, 3, 50])?;
    let a = Tensor::from_slice(device, &frequencies, [3])?;
    let g = Tensor::from_slice(device, &[1.0_f32], [1])?.broadcast_to([2, 3, 50])?;

    let [y] = forward.call([&x, &a])?;
    let [dx, da] = backward.call([&x, &a, &g])?;
    println!("y starts with {:?}, and da is {:?}", &y.to_vec::<f32>()?[..3], da.to_vec::<f32>()?);

    for (i, slope) in dx.to_vec::<f32>()?.into_iter().enumerate() {
        let by_hand = 1.0 + (2.0 * frequencies[i / 50 % 3] * values[i]).sin();
        assert!((slope - by_hand).abs() < 1e-5);
    }
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
