//! The instruction set to compile for, and which of its features the emitter may count on.

use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};

use crate::sync::Once;
use crate::{Error, Result};

/// A Cranelift back end.
pub struct Isa {
    pub backend: OwnedTargetIsa,
    /// The same with no stack probes, since widening changes the frame and probes it itself.
    pub before_widening: OwnedTargetIsa,
    pub features: Features,
}

/// What Cranelift would otherwise turn into a call, or refuse.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Fused multiply-add.
    pub fma: bool,
    /// Rounding a float to a whole number.
    pub rounding: bool,
    /// x86's selection by the sign of each lane.
    pub blend: bool,
    /// How the kernel is called.
    pub convention: CallConv,
}

impl Features {
    /// Those of an x86-64 processor with AVX2 and FMA.
    pub const AVX2: Self = Self { fma: true, rounding: true, blend: true, convention: CallConv::SystemV };
}

impl Isa {
    /// The instruction set of this machine.
    pub fn host() -> Result<&'static Self> {
        static HOST: Once<Result<Isa, String>> = Once::new();
        let host = HOST.get_or_init(|| Self::new(cranelift_native::builder()?));
        host.as_ref().map_err(|reason| Error::Compile(format!("no code generator for this CPU: {reason}")))
    }

    pub fn new(mut builder: isa::Builder) -> Result<Self, String> {
        let x86 = builder.triple().architecture.to_string() == "x86_64";
        // Widening knows no EVEX encodings.
        let avx512: Vec<_> =
            builder.iter().filter(|setting| setting.name.starts_with("has_avx512")).collect();
        for setting in avx512 {
            builder.set(setting.name, "false").map_err(|error| error.to_string())?;
        }
        let mut flags = settings::builder();
        for (name, value) in [
            // The optimiser would serialise interleaved chains, and values are already shared.
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(test) { "true" } else { "false" }),
            ("unwind_info", "false"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(|error| error.to_string())?;
        }
        let finish = |flags| builder.finish(settings::Flags::new(flags)).map_err(|error| error.to_string());
        let before_widening = finish(flags.clone())?;
        flags.enable("enable_probestack").map_err(|error| error.to_string())?;
        let backend = finish(flags)?;
        let has =
            |name| backend.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true));
        let features = Features {
            fma: !x86 || has("has_avx") && has("has_fma"),
            rounding: !x86 || has("has_sse41"),
            blend: x86 && has("has_sse41"),
            convention: if x86 { CallConv::SystemV } else { backend.default_call_conv() },
        };
        Ok(Self { backend, before_widening, features })
    }
}

/// Whether this machine runs widened code.
pub fn host_widens() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
