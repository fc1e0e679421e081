//! Which code a GPU can load, of the kinds that one NVRTC can make.

/// Tegra's GPUs. NVIDIA promises that a cubin runs on later minor versions only for the others. sm_101 is
/// what CUDA 12 calls sm_110.
const TEGRA: [u32; 7] = [53, 62, 72, 87, 88, 101, 110];

/// What to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arch {
    /// Machine code of this compute capability.
    Cubin(u32),
    /// PTX of this compute capability, which the driver compiles for any later one.
    Ptx(u32),
}

impl Arch {
    /// The best code for a GPU, among the compute capabilities that NVRTC knows.
    pub fn choose(gpu: u32, known: &[u32]) -> Option<Self> {
        if known.contains(&gpu) {
            return Some(Self::Cubin(gpu));
        }
        let older = known.iter().copied().filter(|arch| *arch < gpu && !TEGRA.contains(arch)).max()?;
        let is_compatible = older / 10 == gpu / 10 && !TEGRA.contains(&gpu);
        Some(if is_compatible { Self::Cubin(older) } else { Self::Ptx(older) })
    }

    /// The compute capability.
    pub fn number(self) -> u32 {
        let (Self::Cubin(number) | Self::Ptx(number)) = self;
        number
    }
}

#[cfg(test)]
mod tests {
    use super::Arch::{self, Cubin, Ptx};

    #[test]
    fn a_cubin_goes_only_to_a_gpu_that_can_load_it() {
        let nvrtc_12_0 = [70, 72, 75, 80, 86, 87, 89, 90];
        let nvrtc_12_8 = [70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120];
        let nvrtc_13_0 = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];
        for (gpu, known, wanted) in [
            (103, &nvrtc_12_8[..], Some(Cubin(100))),
            (103, &nvrtc_13_0, Some(Cubin(103))),
            (103, &nvrtc_12_0, Some(Ptx(90))),
            (107, &nvrtc_13_0, Some(Cubin(103))),
            (121, &nvrtc_12_8, Some(Cubin(120))),
            (101, &nvrtc_12_8, Some(Cubin(101))),
            (101, &nvrtc_13_0, Some(Ptx(100))),
            (110, &nvrtc_12_8, Some(Ptx(100))),
            (88, &nvrtc_12_8, Some(Ptx(86))),
            (130, &nvrtc_13_0, Some(Ptx(121))),
            (70, &nvrtc_13_0, None),
        ] {
            assert_eq!(Arch::choose(gpu, known), wanted, "sm_{gpu} from {known:?}");
        }
    }
}
