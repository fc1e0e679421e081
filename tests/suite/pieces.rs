//! Reductions over a row and over pieces of it in one kernel, against the same steps one at a time.

use hotfuse::DType::{BF16, F32, F64};
use hotfuse::Device;

use crate::host::{Host, run};

#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_rows_and_their_pieces_are_reduced_in_turn() {
    let device = &Device::cuda(0).unwrap();
    let norm = "layer_norm(x, x.shape[1:])";
    let softmax = "reshape(softmax(flatten(x, 1), -1), x.shape)";
    let scale = "x / amax(abs(x), -1, True)";
    for (dtype, shape, steps) in [
        (BF16, [5, 56, 128], [norm, scale]),
        (F32, [3, 7, 50], ["layer_norm(x, x.shape[2:])", softmax]),
        (F64, [40, 3, 24], [softmax, "layer_norm(x, x.shape[2:], eps=0)"]),
        (F32, [2, 700, 96], [norm, "softmax(x, -1)"]),
    ] {
        let mut rng = fastrand::Rng::with_seed(1);
        let x = Host::from_floats(
            dtype,
            &shape,
            (0..shape.iter().product()).map(|_: usize| rng.f64() * 4.0 - 1.0),
        );
        let apart =
            steps.iter().fold(x.clone(), |x, step| run(device, &format!("y = {step}"), &[&x]).remove(0));
        let fused = run(device, &format!("x = {}; x = {}", steps[0], steps[1]), &[&x]).remove(0);
        let eps = match dtype {
            BF16 => 1.0 / 128.0,
            F32 => 8.0 * f64::from(f32::EPSILON),
            _ => 64.0 * f64::EPSILON,
        };
        let largest = apart.floats().into_iter().fold(0.0, |largest: f64, it| largest.max(it.abs()));
        for (fused, apart) in fused.floats().into_iter().zip(apart.floats()) {
            assert!((fused - apart).abs() <= eps * largest, "{steps:?} of {dtype}: {fused} for {apart}");
        }
    }
}
