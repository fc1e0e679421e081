//! Compiles and memory under shapes and scalars that keep changing.

use anyhow::Result;
use hotfuse::{CacheDir, DType, Device, DeviceId, DynFunction, Spec, Tensor, fuse};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::{config, row};

pub fn report_compiles(id: DeviceId) -> Result<()> {
    let compiles = |program: &str, shapes: &dyn Fn(usize) -> Vec<Vec<usize>>| -> Result<String> {
        let (device, function) = (Device::open(id, &config(CacheDir::Off))?, DynFunction::parse(program)?);
        for size in 1..=1000 {
            let specs = shapes(size).into_iter().map(|shape| Spec::tensor(DType::F32, shape));
            function.prepare(&device, &specs.collect::<Result<Vec<_>, _>>()?)?;
        }
        Ok(format!("{} compiles", device.counters().compiled))
    };
    let softmax = "y = softmax(x, dim=-1)";
    row("1,000 batch sizes, softmax of `[N, 1024]`", compiles(softmax, &|batch| vec![vec![batch, 1024]])?);
    let image = |batch| vec![batch, 64, 28, 28];
    let prelu = compiles("dx, da = grad(prelu(x, a), [x, a], g)", &|batch| {
        vec![image(batch), vec![64], image(batch)]
    })?;
    row("1,000 batch sizes, PReLU's gradients on `[N, 64, 28, 28]`", prelu);
    row("1,000 widths, softmax of `[256, N]`", compiles(softmax, &|width| vec![vec![256, width]])?);

    let device = Device::open(id, &config(CacheDir::Off))?;
    let (scale, x) = (fuse(|[x, factor]| x * factor), Tensor::zeros(&device, DType::F32, [1024])?);
    for factor in 0..1000 {
        scale.call((&x, f64::from(factor)))?;
    }
    row("1,000 values of a scalar", format!("{} compiles", device.counters().compiled));
    Ok(())
}

fn resident() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = |line: &str| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok();
    status.lines().find_map(kibibytes).map_or("?".into(), |size| format!("{:.1}", size / 1024.0))
}

pub fn report_memory(id: DeviceId) -> Result<()> {
    // The cache is small enough for its kernels to be full after a fifth of the plans.
    let (plans_a_kernel, entries) = if id == DeviceId::Cpu { (16, 1024) } else { (1250, 16) };
    let mut config = config(CacheDir::Off);
    config.cache_entries = Some(entries);
    hotfuse_jit::host::empty_pool();
    let device = Device::open(id, &config)?;
    let x = Tensor::zeros(&device, DType::F32, [32_768])?;
    let mut sizes = Vec::new();
    let call_function = |number: usize| -> hotfuse::Result<()> {
        let function = fuse(move |[x]| {
            // Reading the size gives each its own plan.
            x.size(0);
            x + number as f64
        });
        (0..plans_a_kernel)
            .try_for_each(|step| function.call([&x.narrow(0, 0, 32_768 - 8 * step)?]).map(drop))
    };
    let (pool, functions) = (ThreadPoolBuilder::new().num_threads(4).build()?, 20_000 / plans_a_kernel);
    for fifth in 0..5 {
        pool.install(|| {
            (fifth * functions..(fifth + 1) * functions).into_par_iter().try_for_each(call_function)
        })?;
        sizes.push(resident());
    }
    let counters = device.counters();
    let (plans, compiled, unloaded) = (counters.plans, counters.compiled, counters.unloaded);
    let figure = format!("{} MiB resident; {unloaded} of {compiled} kernels freed", sizes.join(", "));
    row(&format!("Memory at each fifth of {plans} different plans, with {entries} entries"), figure);
    Ok(())
}
