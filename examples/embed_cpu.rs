//! A host program that owns its memory: it normalises audio frames in its own buffer, with no copy and
//! with no allocation for each block.

use hotfuse::{DType, Device, PrepareOptions, Result, Spec, View};

const FRAMES: usize = 16;
const CHANNELS: usize = 2;
const SAMPLES: usize = 256;

fn main() -> Result<()> {
    let normalise = hotfuse::fuse(|[frames, gain]| {
        let loudness = frames.square().mean((-1, true)).sqrt();
        [frames * gain / (loudness + 1e-9), loudness]
    });

    // The host interleaves its channels. Strides say so, and nothing is rearranged.
    let shape = [FRAMES, CHANNELS, SAMPLES];
    let strides = [(CHANNELS * SAMPLES) as isize, 1, CHANNELS as isize];
    let inputs = [Spec::tensor(DType::F32, shape)?.with_strides(strides)?, Spec::scalar(DType::F32)];
    let prepared = normalise.prepare_with(&Device::cpu()?, &inputs, &PrepareOptions::new().in_place(0, 0))?;

    let mut block = vec![0.0_f32; FRAMES * CHANNELS * SAMPLES];
    let mut loudness = [0.0_f32; FRAMES * CHANNELS];
    for gain in [0.25_f32, 0.5, 1.0] {
        for (index, sample) in block.iter_mut().enumerate() {
            let sign = if index / CHANNELS % 16 < 8 { 1.0 } else { -1.0 };
            *sample = sign * [0.1, 0.4][index % CHANNELS];
        }

        let frames = View::new_mut(&mut block, [FRAMES, SAMPLES, CHANNELS])?.as_strided(shape, strides, 0)?;
        let levels = View::new_mut(&mut loudness, [FRAMES, CHANNELS, 1])?;
        prepared.run(&[(&frames).into(), gain.into()], &[(&frames).into(), (&levels).into()])?;

        println!(
            "gain {gain}: loudness {:.2?}, first samples {:.2?}",
            &loudness[..CHANNELS],
            &block[..CHANNELS]
        );
        assert!((loudness[0] - 0.1).abs() < 1e-5 && (loudness[1] - 0.4).abs() < 1e-5);
        assert!(block.iter().all(|sample| (sample.abs() - gain).abs() < 1e-5));
    }
    Ok(())
}

#[test]
fn every_frame_comes_out_at_the_gain() -> Result<()> {
    main()
}
