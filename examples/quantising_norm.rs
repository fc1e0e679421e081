//! An RMS norm that gives fp8 with a scale for each token, as a matrix product in fp8 takes it. It is one kernel.

use hotfuse::{DType, Device, Result, Target, Tensor, fp8, fuse};

/// The greatest `f8e4m3`.
const GREATEST: f64 = 448.0;

/// Runs the example, and checks that the scaled values are near the norm's.
pub fn run(device: &Device) -> Result<()> {
    let quantised = fuse(|[x]| {
        let y = x.rms_norm(x.size(-1), ());
        let scale = y.abs().amax((-1, true)) / GREATEST;
        [(y / scale).cast(DType::F8E4M3), scale]
    });

    let values: Vec<f32> = (0..64 * 256).map(|i| (i as f32).sin() * (1 + i % 7) as f32).collect();
    let x = Tensor::from_slice(device, &values, [64, 256])?;

    let explanation = quantised.explain(&Target::of(device), &[x.spec()])?;
    println!("{explanation}");
    assert_eq!(explanation.launches().len(), 1);

    let [codes, scales] = quantised.call([&x])?;
    let [exact] = fuse(|[x]| x.rms_norm(x.size(-1), ())).call([&x])?;
    let (codes, scales) = (codes.to_vec::<fp8::f8e4m3>()?, scales.to_vec::<f32>()?);
    for (at, exact) in exact.to_vec::<f32>()?.into_iter().enumerate() {
        let scale = scales[at / 256];
        assert!((codes[at].to_f32() * scale - exact).abs() <= exact.abs() / 16.0 + scale / 512.0);
    }
    Ok(())
}

fn main() -> Result<()> {
    run(&Device::auto()?)
}
