//! The names of devices.

use std::fmt;
use std::str::FromStr;

use crate::error::bail;
use crate::{Error, Result};

/// Names a device. As text it is `auto`, `cpu`, `cuda`, `cuda:N` or `reference`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// What `HOTFUSE_DEVICE` names, else the first GPU that works, else the CPU.
    #[default]
    Auto,
    /// The host's processor.
    Cpu,
    /// The CUDA GPU of this number.
    Cuda(usize),
    /// A slow, simple interpreter, to compare results with.
    Reference,
}

impl DeviceId {
    pub(crate) const NAMES: &str = "auto, cpu, cuda, cuda:N or reference";
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Self::Auto,
            ("cpu", _) => Self::Cpu,
            ("cuda", _) => Self::Cuda(0),
            ("reference", _) => Self::Reference,
            (_, Some(Ok(ordinal))) => Self::Cuda(ordinal),
            _ => bail!(Config, "there is no device {text:?}: it must be {}", Self::NAMES),
        })
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Cuda(ordinal) => f.pad(&format!("cuda:{ordinal}")),
            Self::Reference => f.pad("reference"),
        }
    }
}
