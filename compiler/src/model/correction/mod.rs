//! A learned correction to the model's time, for what its counts leave out: the assembler's ways with registers, and how
//! the parts of a GPU get in each other's way.
//!
//! Several small networks, which were fitted apart, each give a factor. They know only schedules that the model rates nearly
//! best, so they choose among those, and take no part in finding them. `benches/fit_correction.py` fits them.

mod features;

use std::array;
use std::sync::LazyLock;

use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Gpu;

use super::{Costs, Sample, Tiled};

const FEATURES: usize = 129;
const NETWORKS: usize = 5;
/// Those of a network's one hidden layer.
const UNITS: usize = 96;
/// The bytes that memory moves in one cycle of each multiprocessor, midway between an H100's and an H200's.
const FAST_MEMORY: f64 = 15.4;

/// The fields of [`Weights`] in order, as little-endian `f32`, but for the caution.
type Bytes = [u8; 4 * (2 * FEATURES + NETWORKS * (FEATURES + 2) * UNITS)];

static H100: LazyLock<Weights> = LazyLock::new(|| Weights::read(include_bytes!("weights/h100.bin"), 1.0));
static H200: LazyLock<Weights> = LazyLock::new(|| Weights::read(include_bytes!("weights/h200.bin"), 1.5));

struct Weights {
    /// The least and the greatest of each feature that they were fitted on. A feature beyond those counts as at them.
    ranges: [[f32; 2]; FEATURES],
    networks: [Network; NETWORKS],
    /// The standard deviations between the networks that are taken off a gain. Where they disagree, they know of no such kernel.
    caution: f64,
}

struct Network {
    biases: [f32; UNITS],
    /// For each feature, its weight in each unit.
    inputs: Vec<[f32; UNITS]>,
    outputs: [f32; UNITS],
}

impl Weights {
    fn read(bytes: &Bytes, caution: f64) -> Self {
        let mut numbers = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        let mut next = |_| numbers.next().expect("the type of the bytes has their size");
        Self {
            ranges: array::from_fn(|_| array::from_fn(&mut next)),
            networks: array::from_fn(|_| Network {
                biases: array::from_fn(&mut next),
                inputs: (0..FEATURES).map(|_| array::from_fn(&mut next)).collect(),
                outputs: array::from_fn(&mut next),
            }),
            caution,
        }
    }

    /// Those of the device that is most like this one in the speed of its memory, against that of its multiprocessors.
    fn of(gpu: &Gpu) -> &'static Self {
        let cycles = f64::from(gpu.multiprocessors) * f64::from(gpu.megahertz);
        if 1e3 * f64::from(gpu.gigabytes_a_second) < FAST_MEMORY * cycles { &H100 } else { &H200 }
    }
}

impl Network {
    /// The logarithm of the factor by which a time is expected to exceed the model's.
    fn correction(&self, features: &[f32; FEATURES]) -> f64 {
        let mut units = self.biases;
        for (feature, weights) in features.iter().zip(&self.inputs).filter(|(feature, _)| **feature != 0.0) {
            units.iter_mut().zip(weights).for_each(|(unit, weight)| *unit += feature * weight);
        }
        units.iter().zip(&self.outputs).map(|(unit, weight)| unit.max(0.0) * weight).sum::<f32>().into()
    }
}

/// The logarithm of a schedule's [score](Costs::score), as each network corrects it.
pub struct Corrected {
    logarithms: [f64; NETWORKS],
    caution: f64,
}

impl Corrected {
    /// Each network's score, in microseconds.
    pub fn scores(&self) -> [f64; NETWORKS] {
        self.logarithms.map(f64::exp)
    }

    /// Their geometric mean.
    pub fn score(&self) -> f64 {
        mean(self.logarithms).exp()
    }

    /// How many times another schedule's score this is, at a cautious estimate.
    pub fn over(&self, other: &Self) -> f64 {
        let gaps: [f64; NETWORKS] =
            array::from_fn(|network| self.logarithms[network] - other.logarithms[network]);
        let deviation = mean(gaps.map(|gap| (gap - mean(gaps)).powi(2))).sqrt();
        (mean(gaps) + self.caution * deviation).exp()
    }
}

fn mean(values: [f64; NETWORKS]) -> f64 {
    values.iter().sum::<f64>() / NETWORKS as f64
}

impl Tiled<'_> {
    pub fn corrected(&self, schedule: &Schedule, gpu: &Gpu) -> Corrected {
        let (Sample { time, penalties, features, .. }, &Weights { ref ranges, ref networks, caution }) =
            (self.sample(schedule, gpu, 0), Weights::of(gpu));
        let features = array::from_fn(|it| features[it].clamp(ranges[it][0], ranges[it][1]));
        // The networks have learned the risk of a spill.
        let score = (time * (1.0 + penalties)).ln();
        Corrected {
            logarithms: networks.each_ref().map(|network| score + network.correction(&features)),
            caution,
        }
    }

    /// What the model makes of a schedule whose threads came to have so many registers.
    pub fn sample(&self, schedule: &Schedule, gpu: &Gpu, registers: u32) -> Sample {
        let demand = self.demand(schedule);
        let estimate = Costs::FITTED.estimate(&demand, gpu);
        Sample {
            gpu: *gpu,
            schedule: schedule.clone(),
            features: features::all(self, schedule, &demand, &estimate, gpu).into(),
            time: estimate.time,
            penalties: Costs::FITTED.penalties(&demand, gpu),
            demand,
            registers,
        }
    }
}
