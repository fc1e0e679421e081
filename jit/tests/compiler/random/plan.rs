//! The ways in which one problem can be compiled.

use hotfuse_compiler::collectives;
use hotfuse_compiler::lower::{Extents, lower};
use hotfuse_compiler::partition::{Departure, Departures, Limits, partition};
use hotfuse_compiler::{online_softmax, schedule};
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::{self, Launch};
use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::{Cpu, Gpu, Target};

use super::case::Case;
use super::stray;

/// The last is so small that the rules for large tensors apply to small ones.
pub const GPUS: [Target; 3] = [
    Target::Gpu(Gpu::typical(90)),
    Target::Gpu(Gpu::typical(75)),
    Target::Gpu(Gpu { multiprocessors: 1, ..Gpu::typical(90) }),
];
pub const CPUS: [Target; 2] = [Target::Cpu(Cpu::typical(32)), Target::Cpu(Cpu::typical(16))];

/// A target, and which of its schedules to take.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub target: Target,
    /// A position among the tuner's candidates and the fallback after a spill, which wraps around.
    pub candidate: usize,
    /// The seed of random changes to that schedule, if it gets any.
    pub stray: Option<u64>,
    pub extents: Extents,
}

impl Variant {
    /// The rules' own choice and another, each on any of the targets. With `HOTFUSE_TEST_CANDIDATE` set to a word, both
    /// are the first candidate that has the word in its listing, in each kernel that has one.
    pub fn pair(seed: u64, targets: &[Target]) -> [Self; 2] {
        let mut random = fastrand::Rng::with_seed(!seed);
        [0, random.usize(1..1000)].map(|candidate| Self {
            target: targets[random.usize(..targets.len())],
            candidate,
            stray: None,
            extents: if random.usize(..3) == 0 { Extents::None } else { Extents::Inner },
        })
    }

    /// Two schedules that are legal, but that no rule gives.
    pub fn strays(seed: u64, targets: &[Target]) -> [Self; 2] {
        Self::pair(seed, targets)
            .map(|variant| Self { stray: Some(seed ^ (variant.candidate as u64) << 32), ..variant })
    }

    pub fn launches(&self, case: &Case) -> Vec<Launch> {
        let target = &self.target;
        let usual = schedule::limits(target);
        // These cut small tensors where the usual ones cut large ones.
        let tight = Limits { row_elements: 8, broadcast_uses: 8, short_total: 1, ..usual };
        // Each bit of the candidate's number takes one departure.
        let departures =
            Departure::ALL.into_iter().zip(2..).filter(|(_, bit)| self.candidate >> bit & 1 == 1);
        let departures = departures.fold(Departures::NONE, |all, (departure, _)| all.with(departure));
        let departing = Limits { departures, short_total: 1, ..usual };
        // A target that restructures large kernels does so to these too.
        let usual = match usual.restructured_from {
            u64::MAX => usual,
            _ => Limits { restructured_from: 0, ..usual },
        };
        let limits = [usual, tight, departing, usual, departing][self.candidate % 5];
        let mut partition = partition(&case.problem(target), &limits);
        for kernel in &mut partition.kernels {
            kernel.start.backwards = self.candidate % 3 == 1 && matches!(target, Target::Gpu(_));
            kernel.start.reads_ahead = self.candidate % 2 == 1 && matches!(target, Target::Gpu(_));
        }
        let launches = |kernel: &Kernel| {
            let mut schedules = schedule::candidates(kernel, target, schedule::CANDIDATES);
            schedules.extend(schedule::step_down(kernel, &schedules[0], 0, target));
            for schedule in &schedules {
                assert!(schedule.suits(kernel, target), "{schedule} does not suit {kernel}");
            }
            let named = std::env::var("HOTFUSE_TEST_CANDIDATE")
                .ok()
                .and_then(|words| schedules.iter().position(|it| it.to_string().contains(&words)))
                .inspect(|&number| println!("{} for {:?}", schedules[number], kernel.axes));
            let mut chosen = schedules.swap_remove(named.unwrap_or(self.candidate % schedules.len()));
            if let Some(seed) = self.stray {
                chosen = with_online_softmax(stray::from(chosen, kernel, target, seed), kernel, target);
                if seed % 4 == 1 {
                    chosen = stray::with_slabs(chosen, kernel, target);
                } else if seed % 3 == 0 {
                    chosen = stray::staging(chosen, kernel, target);
                }
            }
            let merged = online_softmax::merge_passes(kernel, &chosen, &target.capabilities());
            lower(&merged, &chosen, target, self.extents)
        };
        let expand = |launch: Launch| Launch {
            program: collectives::expand(launch.program, target.capabilities()),
            ..launch
        };
        let mut launches: Vec<_> = partition.kernels.iter().flat_map(launches).map(expand).collect();
        launch::resize(&mut launches, partition.sizes.value());
        launches
    }
}

/// The schedule with a loop over its row, if a softmax then runs online. Rows as short as these seldom get one.
fn with_online_softmax(schedule: Schedule, kernel: &Kernel, target: &Target) -> Schedule {
    let mut looped = Schedule { keep: Keep::Registers, ..schedule.clone() };
    for dim in looped.dims.iter_mut().filter(|dim| dim.axis_set().meets(kernel.row)) {
        (dim.lanes, dim.unroll) = ((dim.lanes / 2).max(1), dim.unroll.div_ceil(4));
    }
    let is_online = *online_softmax::merge_passes(kernel, &looped, &target.capabilities()) != *kernel;
    if is_online && looped.suits(kernel, target) { looped } else { schedule }
}
