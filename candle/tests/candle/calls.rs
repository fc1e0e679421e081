//! Layouts, dtypes, writes in place and mistakes.

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, Storage};

use crate::support::*;

#[test]
fn views_are_read_where_they_lie_and_results_are_contiguous() -> Result<()> {
    let (x, a) = (variable(&[4, 21, 8], 0), variable(&[8, 1], 1));
    let (view, stretched) = (x.narrow(1, 1, 19)?.transpose(1, 2)?, a.broadcast_as((4, 8, 19))?);
    let ours = fuse(|[x, a, scale]| x + (a * x).sin() * scale).call([&view, &stretched, &0.5])?;
    assert_agree(&ours, &[(&view + ((stretched * &view)?.sin()? * 0.5)?)?], &[x, a]);
    Ok(())
}

#[test]
fn calls_that_differ_in_one_thing_each_get_their_own_plan() -> Result<()> {
    let (scale, x) = (fuse(|[x, factor]| x * factor), random(&[4, 4], 0));
    let (wide, three) = (x.to_dtype(DType::F64)?, Tensor::new(3_i64, &DEVICE)?);
    for view in [x.clone(), x.t()?, x.narrow(0, 1, 3)?, x.unsqueeze(2)?, x.to_device(&Device::Cpu)?, wide, x]
    {
        let three = three.to_device(view.device())?;
        for factor in [&3 as &dyn Input, &three, &3.0] {
            assert_close(&scale.call([&view, factor])?[0], &(&view * 3.0)?);
        }
    }
    Ok(())
}

#[test]
fn each_dtype_passes_through() -> Result<()> {
    let flip = fuse(|[x]| x.flip(0));
    let values = Tensor::new(&[0_u8, 1, 2, 96], &Device::Cpu)?;
    let floating = [DType::BF16, DType::F16, DType::F32, DType::F64, DType::F8E4M3];
    for dtype in floating.into_iter().chain([DType::U8, DType::U32, DType::I16, DType::I32, DType::I64]) {
        let [y] = flip.call([&values.to_dtype(dtype)?.to_device(&DEVICE)?.narrow(0, 1, 3)?])?;
        let values = y.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.to_vec1::<f32>()?;
        assert_eq!((y.dtype(), values), (dtype, vec![96.0, 2.0, 1.0]));
    }
    Ok(())
}

#[test]
fn a_bool_is_candles_u8() -> Result<()> {
    let x = random(&[50], 0);
    let [mask] = fuse(|[x]| x.gt(0)).call([&x])?;
    assert_eq!(mask.to_vec1::<u8>()?, x.gt(0.0)?.to_vec1::<u8>()?);
    let [chosen] = fuse(|[x, mask]| mask.ne(0).where_cond(x, 0.0)).call([&x, &mask])?;
    assert_eq!(floats(&chosen), floats(&x.relu()?));
    Ok(())
}

#[test]
fn tensors_may_be_empty_or_have_no_axes() -> Result<()> {
    let (empty, scale) = (Tensor::zeros((0, 3), DType::F32, &DEVICE)?, Tensor::new(2.0_f32, &DEVICE)?);
    let [y, total] = fuse(|[x, scale]| [x * scale, x.sum(()) + scale]).call([&empty, &scale])?;
    assert_eq!((y.dims(), total.to_scalar::<f32>()?), (&[0, 3][..], 2.0));
    Ok(())
}

#[test]
fn a_reduction_of_several_kernels_has_its_scratch_memory() -> Result<()> {
    let x = random(&[300_000], 0).affine(1.0, 2.0)?;
    let [y] = fuse(|[x]| x / x.mean(())).call([&x])?;
    assert_close(&y, &(&x / (floats(&x).iter().sum::<f64>() / 300_000.0))?);
    Ok(())
}

#[test]
fn outputs_may_share_a_storage_with_inputs_and_each_other() -> Result<()> {
    let x = Tensor::new(&[[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]], &DEVICE)?;
    let (top, bottom) = (x.get(0)?, x.get(1)?);
    fuse(|[a, b]| [b.flip(0), a * 10]).call_into(&[&top, &bottom], &[&top, &bottom])?;
    assert_eq!(floats(&x), [6.0, 5.0, 4.0, 10.0, 20.0, 30.0]);
    fuse(|[a]| a + 1).call_into(&[&x.narrow(1, 0, 2)?], &[&x.narrow(1, 1, 2)?])?;
    assert_eq!(floats(&x), [6.0, 7.0, 6.0, 10.0, 11.0, 21.0]);
    Ok(())
}

#[test]
fn many_tensors_are_written_from_a_small_stack() -> Result<()> {
    let work = || {
        let x: Vec<_> = (0..1500_u32)
            .map(|value| Tensor::new(&[value as f32; 2], &Device::Cpu))
            .collect::<Result<_>>()?;
        let double = DynFunction::new(|x| x.iter().map(|&x: &Expr| x * 2).collect());
        double.call_into(&inputs(&x), &x.iter().collect::<Vec<_>>())?;
        assert!(x.iter().zip(0..).all(|(x, value)| floats(x) == [f64::from(2 * value); 2]));
        Ok(())
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work)?.join().unwrap()
}

#[test]
fn mistakes_are_errors_that_write_nothing() -> Result<()> {
    let (add, x) = (fuse(|[a, b]| a + b), random(&[2, 3], 0));
    let before = floats(&x);
    assert_refused(add.call([&x, &random(&[4], 0)]), "[4]");
    assert_refused(add.call([&1.0, &2.0]), "needs a tensor");
    assert_refused(DynFunction::parse("y = a +"), "expected");
    assert_refused(DynFunction::parse("y = a + b")?.call(&[&x]), "takes 2 inputs");
    assert_refused(fuse(|[x]| x.cast(hotfuse::DType::I8)).call([&x]), "candle has no tensors of that dtype");
    assert_refused(add.call_into(&[&x, &x], &[]), "0 outputs were supplied");
    assert_refused(add.call_into(&[&x, &x], &[&x.t()?]), "was supplied for it");
    assert_refused(add.call_into(&[&x, &x], &[&x.get(0)?.broadcast_as((2, 3))?]), "overlap");
    assert_refused(fuse(|[x]| [x + 1, x + 2]).call_into(&[&1.0], &[&x.get(0)?.get(0)?; 2]), "output");
    assert_eq!(floats(&x), before);

    let short =
        Tensor::from_storage(Storage::Cpu(CpuStorage::F32(vec![0.0; 5])), (2, 3), BackpropOp::none(), false);
    assert_refused(add.call([&short, &1.0]), "past the 5 elements");
    Ok(())
}
