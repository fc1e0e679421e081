//! Devices: where tensors live and kernels run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hotfuse_jit::sync::Once;
use hotfuse_jit::{Engine, Hardware};

use super::generator::Generator;
use crate::trace::Machine;
use crate::{Config, DeviceId, Error, Result};

/// A device with its caches. Clones are the same device, and compare equal.
#[derive(Clone)]
pub struct Device(Arc<Opened>);

struct Opened {
    id: DeviceId,
    engine: Engine,
    generator: Generator,
}

/// What a device has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Plans made: one for each new function, layout or overlap, and for each new shape that no earlier plan serves.
    pub plans: u64,
    /// Kernels compiled.
    pub compiled: u64,
    /// Kernels read from the disk cache instead.
    pub disk_hits: u64,
    /// Kernels whose code was freed after eviction.
    pub unloaded: u64,
    /// Kernels that the tuner measured.
    pub tuned: u64,
    /// Schedules that were found to spill registers.
    pub spills: u64,
    /// Kernel launches.
    pub launches: u64,
    /// The time that callers spent tracing, planning, compiling and tuning.
    pub compile_time: Duration,
}

impl Device {
    /// What `HOTFUSE_DEVICE` names, else the first GPU that works, else the CPU.
    ///
    /// This, [`cpu`](Self::cpu), [`cuda`](Self::cuda) and [`reference`](Self::reference) give devices that
    /// the whole process shares, with the settings of the environment.
    pub fn auto() -> Result<Self> {
        Self::shared(DeviceId::Auto)
    }

    /// The host's processor.
    pub fn cpu() -> Result<Self> {
        Self::shared(DeviceId::Cpu)
    }

    /// The CUDA GPU of this number, in its primary context.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::shared(DeviceId::Cuda(ordinal))
    }

    /// A slow, simple interpreter, to compare results with.
    pub fn reference() -> Result<Self> {
        Self::shared(DeviceId::Reference)
    }

    /// A device with these settings, and with caches, threads and counters of its own.
    pub fn open(id: DeviceId, config: &Config) -> Result<Self> {
        let hardware = match id {
            DeviceId::Auto => return Self::pick(config, |id| Self::open(id, config)),
            DeviceId::Cpu => Hardware::Cpu,
            DeviceId::Cuda(ordinal) => Hardware::Cuda(ordinal),
            DeviceId::Reference => Hardware::Reference,
        };
        let engine = Engine::new(hardware, config.resolve()?);
        let engine = engine.map_err(|error| Error::from(error).about(format!("cannot open {id}")))?;
        Ok(Self(Arc::new(Opened { id, engine, generator: Generator::unseeded() })))
    }

    /// Makes the random draws of the calls that follow on this device repeatable. Every device draws the same from one
    /// seed. Without a seed, each process draws differently.
    ///
    /// ```
    /// use hotfuse::{Device, DynFunction};
    ///
    /// let device = Device::auto()?;
    /// let noise = DynFunction::parse("y = rand([4])")?.on(&device);
    /// device.manual_seed(7);
    /// let first = noise.call(&[])?[0].to_vec::<f32>()?;
    /// assert_ne!(noise.call(&[])?[0].to_vec::<f32>()?, first);
    /// device.manual_seed(7);
    /// assert_eq!(noise.call(&[])?[0].to_vec::<f32>()?, first);
    /// # Ok::<(), hotfuse::Error>(())
    /// ```
    pub fn manual_seed(&self, seed: u64) {
        self.0.generator.seed(seed);
    }

    /// Takes the key that the next call's random draws would have had, for [`RunOptions::key`](crate::RunOptions::key).
    pub fn next_key(&self) -> u64 {
        self.0.generator.next_key()
    }

    fn shared(id: DeviceId) -> Result<Self> {
        /// A list that only grows, so that it is read with no lock.
        struct Link(DeviceId, Device, Once<Box<Link>>);
        static SHARED: Once<Box<Link>> = Once::new();

        let mut next = &SHARED;
        while let Some(Link(known, device, rest)) = next.get().map(Box::as_ref) {
            if *known == id {
                return Ok(device.clone());
            }
            next = rest;
        }
        let config = Config::default();
        let device =
            if id == DeviceId::Auto { Self::pick(&config, Self::shared)? } else { Self::open(id, &config)? };
        // Of threads that opened it at once, all take the first one's.
        loop {
            let Link(known, first, rest) =
                &**next.get_or_init(|| Box::new(Link(id, device.clone(), Once::new())));
            if *known == id {
                return Ok(first.clone());
            }
            next = rest;
        }
    }

    fn pick(config: &Config, open: impl Fn(DeviceId) -> Result<Self>) -> Result<Self> {
        config.resolve()?;
        match config.auto_device()? {
            DeviceId::Auto => {}
            id => return open(id),
        }
        #[cfg(feature = "cuda")]
        match hotfuse_jit::cuda::driver::Driver::get() {
            Err(error) => tracing::info!("using the CPU: {error}"),
            Ok(driver) => {
                for ordinal in 0..driver.gpus {
                    match open(DeviceId::Cuda(ordinal)) {
                        Ok(device) => return Ok(device),
                        Err(error) => tracing::warn!("passing over a GPU: {error}"),
                    }
                }
            }
        }
        open(DeviceId::Cpu)
    }

    /// Which device this is. It is never [`DeviceId::Auto`].
    pub fn id(&self) -> DeviceId {
        self.0.id
    }

    /// The model's name, such as `NVIDIA H100`.
    pub fn name(&self) -> &str {
        self.engine().backend().model()
    }

    /// Waits for the calls that were queued on a GPU's own stream. Other devices finish each call at once.
    ///
    /// It then returns any fault in their data, as [`take_fault`](Self::take_fault) does.
    pub fn synchronize(&self) -> Result<()> {
        self.engine().backend().synchronize()?;
        self.take_fault()
    }

    /// Returns the first fault in data that a GPU's finished calls have met, once, as an error of the kind
    /// [`Data`](crate::ErrorKind::Data). It does not wait. On other devices each call returns its own.
    pub fn take_fault(&self) -> Result<()> {
        Ok(self.engine().backend().take_fault()?)
    }

    /// What the device has done so far.
    pub fn counters(&self) -> Counters {
        let counters = self.engine().counters();
        Counters {
            plans: counters.plans.get(),
            compiled: counters.compiled.get(),
            disk_hits: counters.disk_hits.get(),
            unloaded: counters.unloaded.get(),
            tuned: counters.tuned.get(),
            spills: counters.spills.get(),
            launches: counters.launches.get(),
            compile_time: Duration::from_nanos(counters.compile_nanos.get()),
        }
    }

    pub(super) fn machine(&self) -> Machine {
        if self.id() == DeviceId::Cpu { Machine::Cpu } else { Machine::Gpu }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Whether its memory is the host's.
    pub(crate) fn is_host(&self) -> bool {
        !matches!(self.id(), DeviceId::Cuda(_))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
