//! AdamW over all the tensors of a model, with the gradients clipped by their global norm. It is written as a plain
//! loop, and takes four launches: the sums of squares, their finisher, the clipping factor, and the update.

use hotfuse::{Arg, DType, Device, DynFunction, Expr, Result, Tensor, options};

const BETAS: (f64, f64) = (0.9, 0.999);
const WEIGHT_DECAY: f64 = 0.01;
const MAX_NORM: f64 = 1.0;

/// Takes the rate, the step's number, and then each weight with its gradient and its two moments. Gives each new weight
/// with its moments, and then the norm.
fn adamw(inputs: &[Expr]) -> Vec<Expr> {
    let (rate, step, (tensors, _)) = (inputs[0], inputs[1], inputs[2..].as_chunks::<4>());
    let squares = tensors.iter().map(|&[_, g, _, _]| (g * g).sum(()));
    let norm = squares.reduce(|sum, square| sum + square).unwrap_or(Expr::scalar(0.0)).sqrt();
    let clip = (MAX_NORM / (norm + 1e-6)).clamp(options::Clamp::new().max(1.0));
    let [m_share, v_share] = [BETAS.0, BETAS.1].map(|beta| 1.0 - Expr::scalar(beta).pow(step));
    let updated = tensors.iter().flat_map(|&[p, g, m, v]| {
        let g = g * clip;
        let (m, v) = (m.lerp(g, 1.0 - BETAS.0), v.lerp(g * g, 1.0 - BETAS.1));
        [p * (1.0 - rate * WEIGHT_DECAY) - m * (rate / m_share) / ((v / v_share).sqrt() + 1e-8), m, v]
    });
    updated.chain([norm]).collect()
}

/// Runs the example, and checks it against the same steps in plain Rust.
pub fn run(device: &Device) -> Result<()> {
    let shapes = (1..=100).flat_map(|layer| [vec![8 + layer, 48], vec![8 + layer]]);
    let tensors = shapes.map(|shape| {
        let filled = |value: f32| Tensor::from_slice(device, &vec![value; shape.iter().product()], &shape);
        Ok([filled(1.0)?, filled(0.25)?, filled(0.0)?, filled(0.0)?])
    });
    let tensors: Vec<[Tensor; 4]> = tensors.collect::<Result<_>>()?;
    let norm = Tensor::zeros(device, DType::F32, [0; 0])?;
    let outputs: Vec<Arg> =
        tensors.iter().flat_map(|[p, _, m, v]| [p, m, v]).chain([&norm]).map(Arg::from).collect();

    let (adamw, rate, mut expected) = (DynFunction::new(adamw), 0.01, 1.0);
    for step in 1..=10 {
        let scalars = [Arg::from(rate), Arg::from(step)];
        let inputs: Vec<Arg> = scalars.into_iter().chain(tensors.iter().flatten().map(Arg::from)).collect();
        adamw.call_into(&inputs, &outputs)?;
        // Under a constant gradient, Adam's step is the learning rate itself.
        expected = expected * (1.0 - rate * WEIGHT_DECAY) - rate;
    }

    let count: usize = tensors.iter().map(|[p, ..]| p.shape().iter().product::<usize>()).sum();
    let norm = f64::from(norm.to_vec::<f32>()?[0]);
    println!("{} tensors of {count} weights had gradients of norm {norm:.3}", tensors.len());
    assert!((norm / (0.25 * (count as f64).sqrt()) - 1.0).abs() < 1e-5);
    for [p, ..] in &tensors {
        assert!(p.to_vec::<f32>()?.iter().all(|&weight| (f64::from(weight) - expected).abs() < 1e-5));
    }
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
