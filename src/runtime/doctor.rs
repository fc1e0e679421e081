//! What `hotfuse doctor` says about this machine and the settings.

use std::env;
use std::path::PathBuf;

use bytesize::ByteSize;
use hotfuse_jit::Tuning;

use super::disk_cache::CacheStats;
use crate::{Config, Device, DeviceId, Result};

const VARIABLES: [&str; 9] =
    ["DEVICE", "THREADS", "CACHE_DIR", "CACHE_SIZE", "CACHE_ENTRIES", "TUNE", "CPU_VECTOR", "DUMP", "LOG"];

impl Config {
    /// What was found on this machine, which settings are in force, and what to install. It is the text of
    /// `hotfuse doctor`, for people to read. A bad setting is an error.
    pub fn doctor(&self) -> Result<String> {
        let settings = self.resolve()?;
        let device = self.auto_device()?;
        let mut rows = vec![("hotfuse", env!("CARGO_PKG_VERSION").to_owned())];
        rows.extend(cpu());
        rows.extend(cuda());
        rows.push(match Device::open(DeviceId::Auto, self) {
            Ok(device) => ("auto", format!("{device} ({})", device.name())),
            Err(error) => ("auto", error.to_string()),
        });
        rows.push(match self.cache_stats() {
            Ok(CacheStats { folder: Some(folder), kernels, winners, bytes, .. }) => (
                "cache",
                format!(
                    "{}: {kernels} kernels and {winners} tuning results, {}",
                    folder.display(),
                    ByteSize(bytes)
                ),
            ),
            Ok(_) => ("cache", "off".into()),
            Err(error) => ("cache", error.to_string()),
        });
        let mut report = String::new();
        for (subject, finding) in rows {
            report += &format!("{subject:<9}{}\n", finding.replace('\n', "\n       "));
        }

        let path = |path: Option<PathBuf>, absent: &str| {
            path.map_or(absent.into(), |path| path.display().to_string())
        };
        let tuning = match settings.tuning {
            Tuning::Off | Tuning::Candidate(_) => "off",
            Tuning::Cached => "cached",
            Tuning::On => "on",
        };
        let values = [
            device.to_string(),
            settings.threads.to_string(),
            path(settings.cache_dir, "off"),
            ByteSize(settings.cache_bytes).to_string(),
            settings.cache_entries.to_string(),
            tuning.into(),
            (8 * settings.cpu_vector_bytes).to_string(),
            path(settings.dump, "none"),
            env::var("HOTFUSE_LOG").ok().filter(|filter| !filter.is_empty()).unwrap_or_else(|| "warn".into()),
        ];
        report += "\nsettings\n";
        for (name, value) in VARIABLES.into_iter().zip(values) {
            let is_set = env::var_os(format!("HOTFUSE_{name}")).is_some_and(|value| !value.is_empty());
            let origin = if is_set { " (set)" } else { "" };
            report += &format!("  HOTFUSE_{name:<15}{value}{origin}\n");
        }
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().strip_prefix("HOTFUSE_").is_some_and(|name| !VARIABLES.contains(&name))
            {
                report += &format!("  {} is set, but hotfuse has no such setting\n", name.display());
            }
        }
        Ok(report)
    }
}

#[cfg(feature = "cpu")]
fn cpu() -> Vec<(&'static str, String)> {
    use hotfuse_jit::cpu;

    #[cfg(target_arch = "x86_64")]
    let features = [
        ("sse4.1", is_x86_feature_detected!("sse4.1")),
        ("avx2", is_x86_feature_detected!("avx2")),
        ("fma", is_x86_feature_detected!("fma")),
        ("f16c", is_x86_feature_detected!("f16c")),
        ("avx512f", is_x86_feature_detected!("avx512f")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let features = [(env::consts::ARCH, true)];
    let features: Vec<&str> =
        features.into_iter().filter_map(|(name, found)| found.then_some(name)).collect();
    let bits = 8 * cpu::codegen::widest_vector();
    vec![("cpu", format!("{} ({}), vectors of up to {bits} bits", cpu::model(), features.join(" ")))]
}

#[cfg(not(feature = "cpu"))]
fn cpu() -> Vec<(&'static str, String)> {
    vec![("cpu", "not built in: turn on the `cpu` feature".into())]
}

#[cfg(feature = "cuda")]
fn cuda() -> Vec<(&'static str, String)> {
    use hotfuse_jit::cuda::driver::Driver;
    use hotfuse_jit::cuda::nvrtc::Nvrtc;

    let driver = Driver::get();
    let mut rows = vec![match &driver {
        Ok(driver) => ("driver", format!("CUDA {}.{}", driver.version / 1000, driver.version % 1000 / 10)),
        Err(error) => (
            "driver",
            format!("{error}\n  a GPU needs NVIDIA's driver for CUDA 12 or later, and the CPU needs nothing"),
        ),
    }];
    rows.push(match Nvrtc::find(driver.as_ref().ok().map(|driver| driver.version / 1000)) {
        Ok(nvrtc) => {
            ("nvrtc", format!("{}.{}, {}", nvrtc.version().0, nvrtc.version().1, nvrtc.path().display()))
        }
        Err(error) => ("nvrtc", error.to_string()),
    });
    if let Ok(driver) = driver {
        rows.extend((0..driver.gpus).map(|ordinal| match driver.describe(ordinal) {
            Ok(found) => {
                let (name, gpu, memory) = (found.name, found.gpu, ByteSize(found.memory as u64));
                (
                    "gpu",
                    format!(
                        "cuda:{ordinal} is {name}: sm_{}, {} multiprocessors, {memory}",
                        gpu.arch, gpu.multiprocessors
                    ),
                )
            }
            Err(error) => ("gpu", format!("cuda:{ordinal}: {error}")),
        }));
    }
    rows
}

#[cfg(not(feature = "cuda"))]
fn cuda() -> Vec<(&'static str, String)> {
    vec![("cuda", "not built in: turn on the `cuda` feature".into())]
}
