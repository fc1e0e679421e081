//! Fused calls in candle's graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{CpuStorage, CustomOp1, Layout, Shape};

use crate::support::*;

fn product_and_sum() -> DynFunction {
    DynFunction::new(|x| {
        let sum = x.iter().zip(1..).map(|(&x, factor)| x * factor).reduce(|a, b| a + b).unwrap();
        vec![x[0].sin() * sum, sum.sum(0)]
    })
}

fn plain_product_and_sum(x: &[Tensor]) -> Result<Vec<Tensor>> {
    let terms = x.iter().zip(1..).map(|(x, factor)| x * f64::from(factor));
    let sum = terms.reduce(|a, b| a?.broadcast_add(&b?)).unwrap()?;
    Ok(vec![x[0].sin()?.broadcast_mul(&sum)?, sum.sum(0)?])
}

#[test]
fn any_number_of_inputs_get_gradients_from_any_of_the_outputs() -> Result<()> {
    let function = product_and_sum();
    for count in [1, 3, 4, 11] {
        let x: Vec<_> = (0..count).map(|number| variable(&[4, 5][number % 2..], number as u64)).collect();
        let (ours, theirs) = (function.call(&inputs(&x))?, plain_product_and_sum(&x)?);
        for used in [0..2, 1..2, 0..1] {
            assert_agree(&ours[used.clone()], &theirs[used], &x);
        }
    }
    Ok(())
}

#[test]
fn one_output_has_gradients_by_many_inputs() -> Result<()> {
    let x: Vec<_> = (0..5).map(|seed| variable(&[6], seed)).collect();
    let ours = DynFunction::parse("y = a * b + c * d * e")?.call(&inputs(&x))?;
    assert_agree(&ours, &[((&x[0] * &x[1])? + (&x[2] * &x[3])? * &x[4])?], &x);
    Ok(())
}

#[test]
fn calls_chain_and_share_their_inputs() -> Result<()> {
    let (function, vars) = (product_and_sum(), [variable(&[4, 5], 0), variable(&[5], 1)]);
    let twice = |f: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>| -> Result<Vec<Tensor>> {
        let [x, w] = vars.clone();
        let first = f(&[x.clone(), w.clone(), x.clone(), x.exp()?])?;
        // The sign is tracked, but leads back to no variable.
        let last = f(&[first[0].tanh()?, first[1].clone(), w, first[0].clone(), x.sign()?, x.sign()?])?;
        Ok([first, last].concat())
    };
    assert_agree(&twice(&|x| function.call(&inputs(x)))?, &twice(&plain_product_and_sum)?, &vars);
    Ok(())
}

#[test]
fn only_floats_that_lead_to_a_variable_are_tracked() -> Result<()> {
    let function =
        fuse(|[x, w, i]| [x.index_select(0, i.cast(hotfuse::DType::I64)) * w, x.argmax(0), x.gt(0)]);
    let (x, w, i) = (variable(&[5], 0), random(&[3], 1), Tensor::new(&[4_u32, 0, 4], &DEVICE)?);
    let [y, position, mask] = function.call([&x, &w, &i])?;
    assert!(!position.track_op() && !mask.track_op());
    assert!(y.backward()?.get(&w).is_none());
    assert_agree(&[y], &[(x.index_select(&i, 0)? * &w)?], std::slice::from_ref(&x));
    assert!(!function.call([&x.detach(), &w, &i])?[0].track_op());
    Ok(())
}

#[test]
fn an_unused_input_gets_zeros_and_an_output_may_be_an_input() -> Result<()> {
    let (x, w) = (variable(&[3], 0), variable(&[2], 1));
    let [same, _] = fuse(|[x, w]| [x, w * 2]).call([&x, &w])?;
    let gradients = same.backward()?;
    assert_eq!([&x, &w].map(|var| floats(gradients.get(var).unwrap())), [vec![1.0; 3], vec![0.0; 2]]);
    Ok(())
}

#[test]
fn a_backward_pass_is_traced_once_for_all_outputs() -> Result<()> {
    let traces = Arc::new(AtomicUsize::new(0));
    let counter = traces.clone();
    let function = fuse(move |[x]| {
        counter.fetch_add(1, Ordering::Relaxed);
        [x.sin(), x.cos(), x.exp()]
    });
    for seed in 0..3 {
        weighted_sum(&function.call([&variable(&[7], seed)])?)?.backward()?;
    }
    assert_eq!(traces.load(Ordering::Relaxed), 2);
    Ok(())
}

#[test]
fn a_gradient_has_a_gradient() -> Result<()> {
    let (x, w) = (variable(&[6], 0), variable(&[6], 1));
    let [y] = fuse(|[x, w]| x.sin() * w).call([&x, &w])?;
    let second = y.backward()?.get(&x).unwrap().backward()?;
    assert_close(second.get(&x).unwrap(), &(x.sin()?.neg()? * &w)?);
    assert_close(second.get(&w).unwrap(), &x.cos()?);
    Ok(())
}

#[test]
fn a_gradient_draws_the_mask_of_its_own_call() -> Result<()> {
    let (dropout, x) = (fuse(|[x]| x.dropout(0.5)), Var::ones(200, DType::F32, &DEVICE)?);
    let ([first], [second]) = (dropout.call([&x])?, dropout.call([&x])?);
    assert_ne!(floats(&first), floats(&second));
    for y in [first, second] {
        assert_eq!(floats(y.backward()?.get(&x).unwrap()), floats(&y));
    }
    Ok(())
}

/// The identity, which has no gradient.
struct Dead;

impl CustomOp1 for Dead {
    fn name(&self) -> &'static str {
        "dead"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((storage.clone(), layout.shape().clone()))
    }
}

#[test]
fn a_backward_pass_that_fails_leaves_nothing_for_the_next() -> Result<()> {
    let x = Var::new(&[1.0_f32, 2.0], &Device::Cpu)?;
    let [a, b, c] = fuse(|[x]| [x * 2, x * 30, x * 400]).call([&x])?;
    // Whichever side candle visits first, it passes an output before it fails.
    assert_refused(((&a + b.apply_op1(Dead)?)? + &c)?.backward(), "dead");
    assert_eq!(floats(b.backward()?.get(&x).unwrap()), [30.0; 2]);
    Ok(())
}

#[test]
fn threads_go_through_one_graph_at_once() -> Result<()> {
    let x = Var::new(&[1.0_f32], &Device::Cpu)?;
    let outputs = fuse(|[x]| [x * 1, x * 2, x * 3]).call([&x])?;
    std::thread::scope(|scope| {
        for (y, slope) in outputs.iter().zip([1.0, 2.0, 3.0]) {
            let x = &x;
            scope.spawn(move || {
                (0..300).for_each(|_| assert_eq!(floats(y.backward().unwrap().get(x).unwrap()), [slope]))
            });
        }
    });
    Ok(())
}
