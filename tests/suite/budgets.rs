//! Programs that would blow up if everything were fused, or if a pass recursed.

use hotfuse::argument::LossReduction;
use hotfuse::{Arg, DType, Device, DynFunction, Expr, Tensor, options};

use crate::host::Host;

/// Runs `body` on `device` and on the reference interpreter, and compares.
fn check(device: &Device, inputs: &[Host], body: impl Fn(&[Expr]) -> Vec<Expr> + Send + Sync + 'static) {
    let function = DynFunction::new(body);
    let [got, expected] = [device, &Device::reference().unwrap()].map(|device| {
        let tensors: Vec<Tensor> = inputs.iter().map(|input| input.to(device)).collect();
        let results = function.call(&tensors.iter().map(Arg::from).collect::<Vec<_>>()).unwrap();
        results.iter().flat_map(|result| Host::of(result).floats()).collect::<Vec<_>>()
    });
    assert!(expected.iter().any(|&value| value != 0.0));
    for (got, expected) in got.into_iter().zip(expected) {
        assert!((got - expected).abs() <= 1e-5 * expected.abs(), "{got} is not {expected}");
    }
}

fn random(count: usize, shape: &[usize]) -> Vec<Host> {
    let mut rng = fastrand::Rng::with_seed(5);
    (0..count).map(|_| Host::random(DType::F32, shape, 0.5..1.5, &mut rng)).collect()
}

fn six_hundred_inputs_are_summed_and_joined(device: &Device) {
    check(device, &random(600, &[9]), |xs| {
        vec![xs.iter().copied().reduce(|a, b| a + b).unwrap(), Expr::cat(xs, 0)]
    });
}

fn a_chain_of_two_thousand_operations_has_a_gradient(device: &Device) {
    check(device, &random(1, &[9]), |xs| {
        let y = (0..1000).fold(xs[0], |x, step| x * if step % 2 == 0 { 1.25 } else { 0.8 } + 0.001);
        vec![y, y.grad([xs[0]], xs[0])[0]]
    });
}

fn forty_eight_levels_of_diamonds_are_not_unrolled(device: &Device) {
    check(device, &random(1, &[6, 6]), |xs| {
        let plain = (0..48).fold(xs[0], |x, _| x * 0.25 + x * 0.75);
        let shifted = (0..48).fold(xs[0], |x, _| {
            x.pad([1, -1], options::Pad::new().value(1.0)) * 0.5 + x.transpose(0, 1) * 0.5
        });
        vec![plain, shifted, plain.grad([xs[0]], xs[0])[0]]
    });
}

fn twelve_stacked_pools_are_not_recomputed(device: &Device) {
    check(device, &random(1, &[1, 7, 9]), |xs| {
        let y = (0..12).fold(xs[0], |x, _| x.avg_pool2d(3, options::AvgPool2d::new().stride(1).padding(1)));
        vec![y, y.grad([xs[0]], xs[0])[0]]
    });
}

fn gathers_are_bounded_side_by_side_and_within_each_other(device: &Device) {
    let mut inputs = random(1, &[5, 90]);
    inputs.push(Host::from_floats(DType::I64, &[5], [1.0, 0.0, 1.0, 1.0, 0.0]));
    check(device, &inputs, |xs| {
        let pick = |x: Expr, t: Expr| x.nll_loss(t, options::NllLoss::new().reduction(LossReduction::None));
        let beside = (2..90).map(|width| pick(xs[0].narrow(1, 0, width), xs[1] * (width - 1)));
        let within = (0..48).fold(xs[0], |x, level| {
            x * 0.5 - (pick(x, xs[1] + level) + pick(x, xs[1] * level)).unsqueeze(1) * 0.25
        });
        vec![beside.reduce(|a, b| a + b).unwrap(), within]
    });
}

on_each_device!(
    compiled: six_hundred_inputs_are_summed_and_joined,
    a_chain_of_two_thousand_operations_has_a_gradient,
    forty_eight_levels_of_diamonds_are_not_unrolled,
    twelve_stacked_pools_are_not_recomputed,
    gathers_are_bounded_side_by_side_and_within_each_other,
);
