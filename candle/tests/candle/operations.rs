//! The ready operations.

use candle_nn::{loss, rotary_emb};
use hotfuse_candle::ops;

use crate::support::*;

const EPS: f32 = 0.01;

/// Compares in each dtype, and with each input as a transposed slice. candle works on the same values in f64, since its
/// composite layers round at each step.
fn check(
    shapes: &[&[usize]],
    ours: impl Fn(&[Tensor]) -> Result<Tensor>,
    theirs: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    for (dtype, is_strided) in
        [(DType::F32, false), (DType::BF16, false), (DType::F16, true), (DType::F64, true)]
    {
        let side = |wide: DType| -> Result<(Vec<Tensor>, Vec<Tensor>)> {
            let input = |(seed, shape): (usize, &&[usize])| {
                let mut stored = shape.to_vec();
                if is_strided {
                    stored.reverse();
                    stored[0] += 1;
                }
                let values = random(&stored, seed as u64).to_dtype(dtype)?.to_dtype(wide)?;
                let var = Var::from_tensor(&values)?.into_inner();
                let reversed: Vec<usize> = (0..shape.len()).rev().collect();
                let view = if is_strided {
                    var.narrow(0, 1, stored[0] - 1)?.permute(reversed)?
                } else {
                    var.clone()
                };
                Ok((var, view))
            };
            shapes.iter().enumerate().map(input).collect()
        };
        let ((our_vars, our_inputs), (their_vars, their_inputs)) = (side(dtype)?, side(DType::F64)?);
        let their_inputs: Vec<_> = their_inputs.iter().map(Tensor::contiguous).collect::<Result<_>>()?;
        let y = ours(&our_inputs)?;
        assert_eq!(y.dtype(), dtype);
        assert_agree_by(&[y], &our_vars, &[theirs(&their_inputs)?], &their_vars);
    }
    Ok(())
}

#[test]
fn rms_norm_agrees() -> Result<()> {
    let theirs = |x: &[Tensor]| candle_nn::ops::rms_norm_slow(&x[0], &x[1], EPS);
    check(&[&[3, 7, 40], &[40]], |x| ops::rms_norm(&x[0], &x[1], EPS), theirs)
}

#[test]
fn layer_norm_agrees() -> Result<()> {
    let theirs = |x: &[Tensor]| candle_nn::ops::layer_norm_slow(&x[0], &x[1], &x[2], EPS);
    check(&[&[21, 40], &[40], &[40]], |x| ops::layer_norm(&x[0], &x[1], &x[2], EPS), theirs)
}

#[test]
fn softmax_agrees() -> Result<()> {
    check(&[&[3, 7, 33]], |x| ops::softmax_last_dim(&x[0]), |x| candle_nn::ops::softmax(&x[0], 2))?;
    let x = [variable(&[3, 7, 33], 0)];
    assert_agree(&[ops::softmax(&x[0], 1)?], &[candle_nn::ops::softmax(&x[0], 1)?], &x);
    Ok(())
}

const ROPE: [&[usize]; 3] = [&[2, 3, 5, 16], &[7, 8], &[7, 8]];

#[test]
fn rope_agrees() -> Result<()> {
    check(&ROPE, |x| ops::rope(&x[0], &x[1], &x[2]), |x| rotary_emb::rope_slow(&x[0], &x[1], &x[2]))
}

#[test]
fn interleaved_rope_agrees() -> Result<()> {
    check(&ROPE, |x| ops::rope_i(&x[0], &x[1], &x[2]), |x| rotary_emb::rope_i_slow(&x[0], &x[1], &x[2]))
}

#[test]
fn swiglu_agrees() -> Result<()> {
    check(&[&[9, 36]], |x| ops::swiglu(&x[0]), |x| candle_nn::ops::swiglu(&x[0]))?;
    check(&[&[9, 18], &[9, 18]], |x| ops::silu_mul(&x[0], &x[1]), |x| x[0].silu()? * &x[1])
}

#[test]
fn cross_entropy_agrees() -> Result<()> {
    let classes = Tensor::new(&[3_u32, 0, u32::MAX, 49, 3, 17], &DEVICE)?;
    check(&[&[6, 50]], |x| ops::cross_entropy(&x[0], &classes), |x| loss::cross_entropy(&x[0], &classes))?;
    let x = [variable(&[2, 300], 0)];
    for classes in [Tensor::new(&[255_u8, 7], &DEVICE)?, Tensor::new(&[255, i64::MAX], &DEVICE)?] {
        assert_agree(&[ops::cross_entropy(&x[0], &classes)?], &[loss::cross_entropy(&x[0], &classes)?], &x);
    }
    Ok(())
}

#[test]
fn results_are_those_of_candles_fused_kernels() -> Result<()> {
    let (x, w, b) = (random(&[2, 3, 5, 64], 0), random(&[64], 1), random(&[64], 2));
    assert_close(&ops::rms_norm(&x, &w, EPS)?, &candle_nn::ops::rms_norm(&x, &w, EPS)?);
    assert_close(&ops::layer_norm(&x, &w, &b, EPS)?, &candle_nn::ops::layer_norm(&x, &w, &b, EPS)?);
    assert_close(&ops::softmax_last_dim(&x)?, &candle_nn::ops::softmax_last_dim(&x)?);
    // Each sequence has angles of its own.
    let (cos, sin) = (random(&[2, 5, 32], 3), random(&[2, 5, 32], 4));
    assert_close(&ops::rope(&x, &cos, &sin)?, &rotary_emb::rope(&x, &cos, &sin)?);
    assert_close(&ops::rope_i(&x, &cos, &sin)?, &rotary_emb::rope_i(&x, &cos, &sin)?);
    Ok(())
}

#[test]
fn arguments_that_do_not_fit_are_refused() -> Result<()> {
    let (x, matrix, one) = (random(&[2, 3, 5, 8], 0), random(&[5, 3], 0), random(&[1], 0));
    assert_refused(ops::rms_norm(&x, &one, EPS), "weight");
    assert_refused(ops::layer_norm(&x, &random(&[8], 0), &one, EPS), "bias");
    assert_refused(ops::softmax(&x, 4), "out of range");
    assert_refused(ops::softmax(&random(&[1; 9], 0), 8), "8");
    for table in [&[5, 1][..], &[4, 4], &[1, 5, 4], &[4]] {
        assert_refused(ops::rope(&x, &random(&[5, 4], 0), &random(table, 0)), "does not fit");
    }
    assert_refused(ops::swiglu(&matrix), "two equal halves");
    assert_refused(ops::cross_entropy(&matrix, &random(&[5], 0)), "not f32");
    assert_refused(ops::cross_entropy(&matrix, &Tensor::new(&[0_u32], &DEVICE)?), "do not fit");
    // On a GPU the kernel asserts, as candle's own does.
    let (logits, classes) =
        (matrix.to_device(&Device::Cpu)?, Tensor::new(&[0_u32, 1, 2, 3, 0], &Device::Cpu)?);
    assert_refused(ops::cross_entropy(&logits, &classes), "class 3 is out of range");
    Ok(())
}
