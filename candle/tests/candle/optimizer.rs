//! AdamW.

use candle_core::backprop::GradStore;
use candle_nn::{Optimizer, ParamsAdamW};
use hotfuse_candle::AdamW;

use crate::support::*;

/// Takes steps with a changing rate. The first parameter has no gradient in the second.
fn train<O: Optimizer<Config = ParamsAdamW>>(start: &[Tensor], steps: u64) -> Result<Vec<Var>> {
    let vars: Vec<Var> = start.iter().map(Var::from_tensor).collect::<Result<_>>()?;
    let params = ParamsAdamW { lr: 0.1, beta1: 0.8, beta2: 0.95, eps: 0.01, weight_decay: 0.3 };
    let mut optimizer = O::new(vars.clone(), params)?;
    for step in 0..steps {
        let mut gradients = GradStore::default();
        for (var, seed) in vars.iter().zip(step * 1000..).skip(usize::from(step == 1)) {
            let gradient = random(var.dims(), seed).to_dtype(DType::BF16)?.to_dtype(var.dtype())?;
            gradients.insert(var, gradient.to_device(var.device())?);
        }
        optimizer.step(&gradients)?;
        optimizer.set_learning_rate(optimizer.learning_rate() * 0.9);
    }
    Ok(vars)
}

fn check(start: &[Tensor], steps: u64) -> Result<()> {
    let wide: Vec<_> = start.iter().map(|x| x.to_dtype(DType::F64)).collect::<Result<_>>()?;
    for (ours, theirs) in train::<AdamW>(start, steps)?.iter().zip(train::<candle_nn::AdamW>(&wide, steps)?) {
        assert_close(ours, &theirs);
    }
    Ok(())
}

#[test]
fn steps_agree_for_parameters_of_any_shape_dtype_and_device() -> Result<()> {
    let shapes: [&[usize]; 7] = [&[5, 7], &[33], &[], &[2, 3, 4], &[64, 16], &[7], &[1]];
    let mut start: Vec<_> = shapes.iter().zip(0..).map(|(shape, seed)| random(shape, seed)).collect();
    start.push(random(&[9], 7).to_dtype(DType::F64)?);
    start.push(random(&[9], 8).to_device(&Device::Cpu)?);
    check(&start, 4)
}

#[test]
fn half_types_agree() -> Result<()> {
    check(&[random(&[40], 0).to_dtype(DType::BF16)?, random(&[40], 1).to_dtype(DType::F16)?], 1)
}

#[test]
fn more_parameters_than_one_call_takes_agree() -> Result<()> {
    check(&(0..520).map(|seed| random(&[8], seed)).collect::<Vec<_>>(), 1)
}

#[test]
fn integers_are_left_alone() -> Result<()> {
    let (count, mut gradients) = (Var::new(&[3_u32], &DEVICE)?, GradStore::default());
    gradients.insert(&count, count.ones_like()?);
    AdamW::new_lr(vec![count.clone()], 1.0)?.step(&gradients)?;
    assert_eq!(count.to_vec1::<u32>()?, [3]);
    Ok(())
}
