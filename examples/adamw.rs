//! An AdamW step in place. The learning rate and the step's number are run-time scalars, so the whole
//! schedule runs on one plan.

use hotfuse::{DType, Device, Expr, Result, Tensor, fuse};

const BETAS: (f64, f64) = (0.9, 0.999);
const WEIGHT_DECAY: f64 = 0.01;

/// Runs the example, and checks it against the same steps in plain Rust.
pub fn run(device: &Device) -> Result<()> {
    let adamw = fuse(|[p, g, m, v, rate, step]| {
        let m = m.lerp(g, 1.0 - BETAS.0);
        let v = v.lerp(g * g, 1.0 - BETAS.1);
        let [m_share, v_share] = [BETAS.0, BETAS.1].map(|beta| 1.0 - Expr::scalar(beta).pow(step));
        [p * (1.0 - rate * WEIGHT_DECAY) - m * (rate / m_share) / ((v / v_share).sqrt() + 1e-8), m, v]
    });

    let p = Tensor::from_slice(device, &[1.0_f32; 1000], [1000])?;
    let g = Tensor::from_slice(device, &[0.25_f32; 1000], [1000])?;
    let (m, v) = (Tensor::zeros(device, DType::F32, [1000])?, Tensor::zeros(device, DType::F32, [1000])?);

    let mut expected = 1.0;
    for step in 1..=20 {
        let rate = 0.01 * f64::from(step.min(10)) / 10.0;
        adamw.call_into((&p, &g, &m, &v, rate, step), [&p, &m, &v])?;
        // Under a constant gradient, Adam's step is the learning rate itself.
        expected = expected * (1.0 - rate * WEIGHT_DECAY) - rate;
    }

    let reached = p.to_vec::<f32>()?;
    println!("after 20 steps each weight is {}", reached[0]);
    assert!(reached.iter().all(|&weight| (f64::from(weight) - expected).abs() < 1e-5));
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
