//! Trains a small classifier to tell a disc from the ring around it. The forward pass, the gradients
//! and the update are one function.

use hotfuse::{Device, Expr, Result, Tensor, fuse};

const POINTS: usize = 128;
const HIDDEN: usize = 16;

/// A layer this small is a broadcast and a sum. A large one belongs to a matrix library.
fn linear(x: Expr, weight: Expr) -> Expr {
    (x.unsqueeze(1) * weight).sum(-1)
}

/// Runs the example, and checks that the loss falls.
pub fn run(device: &Device) -> Result<()> {
    let step = fuse(|[points, classes, w1, b1, w2, rate]| {
        let logits = linear((linear(points, w1) + b1).gelu(()), w2);
        let loss = logits.cross_entropy(classes, ());
        let [dw1, db1, dw2] = loss.grad([w1, b1, w2], 1.0);
        [loss, w1 - rate * dw1, b1 - rate * db1, w2 - rate * dw2]
    });

    let point = |i: usize| [(i as f32).cos(), (i as f32).sin()].map(|along| along * [0.5, 1.5][i % 2]);
    let points = Tensor::from_slice(device, &(0..POINTS).flat_map(point).collect::<Vec<_>>(), [POINTS, 2])?;
    let classes =
        Tensor::from_slice(device, &(0..POINTS as i64).map(|i| i % 2).collect::<Vec<_>>(), [POINTS])?;
    let scattered = |shape: &[usize]| {
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|i: usize| ((i * i) as f32).sin() * 0.5).collect();
        Tensor::from_slice(device, &values, shape)
    };
    let (w1, b1, w2) = (scattered(&[HIDDEN, 2])?, scattered(&[HIDDEN])?, scattered(&[2, HIDDEN])?);
    let loss = scattered(&[])?;

    let mut losses = Vec::new();
    for number in 0..=200 {
        step.call_into((&points, &classes, &w1, &b1, &w2, 0.5), [&loss, &w1, &b1, &w2])?;
        if number % 50 == 0 {
            losses.extend(loss.to_vec::<f32>()?);
        }
    }

    println!("the loss every 50 steps: {losses:?}");
    assert!(losses[4] < losses[0] / 10.0);
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
