//! Settings: what Rust code asks for, else the `HOTFUSE_*` variables, else the defaults.

use std::path::PathBuf;
use std::{env, thread};

use bytesize::ByteSize;
use hotfuse_jit::{Settings, Tuning};

use crate::error::{bail, ensure};
use crate::{DeviceId, Result};

const MOST_THREADS: usize = 4096;

/// Settings for [`Device::open`](crate::Device::open). A field that is `None` comes from its variable,
/// or has its default.
///
/// ```
/// let mut config = hotfuse::Config::default();
/// config.threads = Some(4);
/// config.cache_dir = Some(hotfuse::CacheDir::Off);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// `HOTFUSE_DEVICE`: what [`DeviceId::Auto`] picks. By default the first working GPU, else the CPU.
    pub device: Option<DeviceId>,
    /// `HOTFUSE_THREADS`: the CPU's threads. By default, the cores that the process may use.
    pub threads: Option<usize>,
    /// `HOTFUSE_CACHE_DIR`: the disk cache. By default, `hotfuse` in the user's cache folder.
    pub cache_dir: Option<CacheDir>,
    /// `HOTFUSE_CACHE_SIZE`: the disk cache's bound in bytes. By default 1 GiB.
    pub cache_size: Option<u64>,
    /// `HOTFUSE_CACHE_ENTRIES`: how many plans, and how many kernels, stay in memory. By default 4096.
    pub cache_entries: Option<usize>,
    /// `HOTFUSE_TUNE`: where schedules come from. By default [`Tune::Cached`].
    pub tune: Option<Tune>,
    /// `HOTFUSE_CPU_VECTOR`: the widest vectors in bits, 128 or 256. By default the widest that works.
    pub cpu_vector: Option<u32>,
    /// `HOTFUSE_DUMP`: a folder that gets each plan and its source. By default none.
    pub dump: Option<PathBuf>,
    /// The tuner's candidate that tests force.
    pub(crate) candidate: Option<usize>,
}

/// Where compiled kernels and tuning results are kept between processes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheDir {
    /// Nowhere.
    Off,
    /// In this folder, which is made when needed. Other files in it are left alone.
    Folder(PathBuf),
}

/// Where schedules come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tune {
    /// No tuning result is used.
    Off,
    /// The tuner's stored winners, else the untuned choice.
    Cached,
    /// The stored winners, else a measurement, whose winner is stored.
    On,
}

impl Config {
    /// What [`DeviceId::Auto`] stands for, if that is set.
    pub(crate) fn auto_device(&self) -> Result<DeviceId> {
        let device = setting(self.device, "HOTFUSE_DEVICE", DeviceId::NAMES, |text| text.parse().ok())?;
        Ok(device.unwrap_or(DeviceId::Auto))
    }

    pub(crate) fn resolve(&self) -> Result<Settings> {
        let threads = checked(self.threads, "threads", "a number from 1 to 4096", |count| {
            (1..=MOST_THREADS).contains(count)
        })?;
        let cache_entries = cache_entries(self)?;
        let vector_bits =
            checked(self.cpu_vector, "cpu_vector", "128 or 256", |bits| matches!(bits, 128 | 256))?;
        let size = |text: &str| Some(text.parse::<ByteSize>().ok()?.as_u64());
        let cache_bytes =
            setting(self.cache_size, "HOTFUSE_CACHE_SIZE", "a size such as 512MiB or 2GB", size)?;
        let tune = setting(self.tune, "HOTFUSE_TUNE", "off, cached or on", |text| match text {
            "off" => Some(Tune::Off),
            "cached" => Some(Tune::Cached),
            "on" => Some(Tune::On),
            _ => None,
        })?;
        let from_variable = |folder: PathBuf| match folder.as_os_str().eq_ignore_ascii_case("off") {
            true => CacheDir::Off,
            false => CacheDir::Folder(folder),
        };
        let cache_dir = match self.cache_dir.clone().or_else(|| path("HOTFUSE_CACHE_DIR").map(from_variable))
        {
            Some(CacheDir::Off) => None,
            Some(CacheDir::Folder(folder)) => Some(folder),
            None => dirs::cache_dir().map(|folder| folder.join("hotfuse")),
        };
        // The process may change its directory later.
        let absolute = |folder: PathBuf| std::path::absolute(&folder).unwrap_or(folder);
        Ok(Settings {
            threads: threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from)),
            cache_dir: cache_dir.map(absolute),
            cache_bytes: cache_bytes.unwrap_or(1 << 30),
            cache_entries,
            tuning: match (self.candidate, tune) {
                (Some(number), _) => Tuning::Candidate(number),
                (None, Some(Tune::Off)) => Tuning::Off,
                (None, Some(Tune::Cached) | None) => Tuning::Cached,
                (None, Some(Tune::On)) => Tuning::On,
            },
            cpu_vector_bytes: vector_bits.unwrap_or(256) / 8,
            dump: self.dump.clone().or_else(|| path("HOTFUSE_DUMP")).map(absolute),
        })
    }
}

/// How many plans, and how many kernels, a device with these settings keeps in memory.
pub fn cache_entries(config: &Config) -> Result<usize> {
    let entries = checked(config.cache_entries, "cache_entries", "a number from 1 up", |&count| count > 0)?;
    Ok(entries.unwrap_or(4096))
}

fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The field's value, else the variable's. An empty variable counts as unset.
fn setting<T>(
    field: Option<T>,
    variable: &str,
    accepts: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = env::var_os(variable).filter(|value| field.is_none() && !value.is_empty()) else {
        return Ok(field);
    };
    match value.to_str().and_then(|text| parse(&text.trim().to_ascii_lowercase())) {
        Some(parsed) => Ok(Some(parsed)),
        None => bail!(Config, "{variable} is {value:?}, but it must be {accepts}"),
    }
}

/// A number that must be `valid`, from the field of this name or else from its variable.
fn checked<T>(field: Option<T>, name: &str, accepts: &str, valid: impl Fn(&T) -> bool) -> Result<Option<T>>
where
    T: std::str::FromStr + std::fmt::Display,
{
    if let Some(value) = &field {
        ensure!(valid(value), Config, "Config::{name} is {value}, but it must be {accepts}");
    }
    setting(field, &format!("HOTFUSE_{}", name.to_ascii_uppercase()), accepts, |text| {
        text.parse().ok().filter(&valid)
    })
}
