//! Trains a small transformer twice, with candle's layers and optimizer and with fused ones, to the same losses.
//!
//! `cargo run --release --example transformer`, with `--features cuda` for a GPU.

mod model;
mod setting;

use candle_core::{DType, Result};
use model::{FUSED, PLAIN, Size, Trainer};

const SIZE: Size = Size { vocabulary: 16, width: 32, heads: 2, blocks: 2, positions: 8, batch: 4 };
const RATE: f64 = 0.005;
const STEPS: usize = 30;

fn main() -> Result<()> {
    let device = setting::device()?;
    let mut plain = Trainer::<candle_nn::AdamW>::new(PLAIN, SIZE, RATE, DType::F32, &device)?;
    let mut fused = Trainer::<hotfuse_candle::AdamW>::new(FUSED, SIZE, RATE, DType::F32, &device)?;

    println!("step   candle  hotfuse   on {:?}", device.location());
    let mut losses = Vec::new();
    for step in 1..=STEPS {
        let (theirs, ours) = (plain.step()?, fused.step()?);
        if step == 1 || step % 5 == 0 {
            println!("{step:4} {theirs:8.5} {ours:8.5}");
        }
        assert!((ours / theirs - 1.0).abs() < 1e-3, "step {step}: {ours} is not {theirs}");
        losses.push(ours);
    }
    assert!(losses[STEPS - 1] < losses[0] / 2.0, "the model has not learnt");
    Ok(())
}

#[test]
fn both_models_train_to_the_same_losses() -> Result<()> {
    main()
}
