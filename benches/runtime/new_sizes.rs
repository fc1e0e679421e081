//! What the first call at a new outer size costs, when a plan for its range is there.

use std::time::Instant;

use anyhow::{Result, ensure};
use hotfuse::{CacheDir, DType, Device, DeviceId, DynFunction, Spec};

use crate::{config, median, row};

/// Stands for the outer size in a shape.
const N: usize = 0;

pub fn report(id: DeviceId) -> Result<()> {
    let image = &[N, 64, 28, 28][..];
    let programs: [(&str, &str, &[&[usize]]); 2] = [
        ("softmax", "y = softmax(x, dim=-1)", &[&[N, 1024]]),
        ("PReLU's gradients", "dx, da = grad(prelu(x, a), [x, a], g)", &[image, &[64], image]),
    ];
    for (name, program, shapes) in programs {
        let (device, function) = (Device::open(id, &config(CacheDir::Off))?, DynFunction::parse(program)?);
        let prepare = |size: usize| -> Result<f64> {
            let extents =
                |shape: &[usize]| Vec::from_iter(shape.iter().map(|&it| if it == N { size } else { it }));
            let specs = shapes.iter().map(|shape| Spec::tensor(DType::F32, extents(shape)));
            let (specs, start) = (specs.collect::<Result<Vec<_>, _>>()?, Instant::now());
            function.prepare(&device, &specs)?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        // These are four times as many as the cache holds, so most of them also pay for an eviction.
        let new = median((16_385..=32_768).map(prepare).collect::<Result<_>>()?);
        ensure!(device.counters().plans == 1, "{name} was planned again");
        row(&format!("Preparing a new batch size of {name}"), format!("{new:.2} µs"));
    }
    Ok(())
}
