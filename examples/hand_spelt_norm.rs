//! A layer norm spelt out in primitives. It fuses into one kernel, just as the built-in one does.

use hotfuse::{Device, Result, Target, Tensor, fuse, options};

/// Runs the example, and checks it against `layer_norm`.
pub fn run(device: &Device) -> Result<()> {
    let by_hand = fuse(|[x, weight]| {
        let centred = x - x.mean((-1, true));
        centred * (centred.square().mean((-1, true)) + 1e-5).rsqrt() * weight
    });
    let built_in = fuse(|[x, weight]| x.layer_norm(x.size(-1), options::LayerNorm::new().weight(weight)));

    let values: Vec<f32> = (0..64 * 256).map(|i| 10.0 + (i as f32).sin()).collect();
    let x = Tensor::from_slice(device, &values, [64, 256])?;
    let weight = Tensor::from_slice(device, &[1.5_f32; 256], [256])?;

    let explanation = by_hand.explain(&Target::of(device), &[x.spec(), weight.spec()])?;
    println!("{explanation}");
    assert_eq!(explanation.launches().len(), 1);

    let ([ours], [theirs]) = (by_hand.call([&x, &weight])?, built_in.call([&x, &weight])?);
    for (ours, theirs) in ours.to_vec::<f32>()?.into_iter().zip(theirs.to_vec::<f32>()?) {
        assert!((ours - theirs).abs() < 1e-4);
    }
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
