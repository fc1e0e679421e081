//! Judges the cost model by surveys, and fits its constants to them.
//!
//! ```sh
//! hotfuse tune benches/layers.toml --only fit_ --device cuda --survey 22 --json > survey.json
//! cargo run --release -p hotfuse-compiler --example fit_model -- survey.json
//! ```
//!
//! The constants that it prints go into `src/model/costs.rs`. It leaves out the reported half, unless `--judge` comes first.
//! It then fits nothing.

use std::collections::BTreeMap;
use std::error::Error;
use std::{env, fs};

use hotfuse_compiler::model::{Costs, Sample};
use rayon::prelude::*;
use serde::Deserialize;

/// Smaller kernels get no search, and their times are mostly a launch's.
const LEAST_BYTES: f64 = 6e6;
/// A candidate that spills counts as this many times slower than the best.
const SPILLED: f64 = 1.4;
/// Scores that are this near, as a logarithm, count as a tie.
const SOFTNESS: f64 = 0.008;
/// The weights, beside the regret, of the errors in time and in registers, and of straying from the present constants,
/// which stand for all earlier surveys.
const TIME_WEIGHT: f64 = 0.5;
const REGISTER_WEIGHT: f64 = 1.0;
const STRAYING_WEIGHT: f64 = 0.003;

#[derive(Deserialize)]
struct Workload {
    #[serde(default)]
    kernels: Vec<Vec<Trial>>,
}

#[derive(Deserialize)]
struct Trial {
    us: Option<f64>,
    sample: Option<Sample>,
}

/// The candidates of one kernel, each with the logarithm of its time over the best one's.
struct Kernel {
    candidates: Vec<(Sample, f64)>,
    best_us: f64,
}

impl Kernel {
    fn new(trials: Vec<Trial>) -> Option<Self> {
        let best_us = trials.iter().filter_map(|trial| trial.us).reduce(f64::min)?;
        let loss = |trial: &Trial| trial.us.map_or(SPILLED, |us| us / best_us).ln();
        let candidates: Vec<_> =
            trials.iter().filter_map(|it| Some((it.sample.clone()?, loss(it)))).collect();
        let demand = &candidates.first()?.0.demand;
        (demand.bytes_read + demand.bytes_written >= LEAST_BYTES).then_some(Self { candidates, best_us })
    }

    /// The expected loss of picking by the scores, if near ties fall either way.
    fn regret(&self, costs: &Costs, softness: f64) -> f64 {
        let scores: Vec<_> =
            self.candidates.iter().map(|(it, _)| costs.score(&it.demand, &it.gpu).ln()).collect();
        let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
        mean(
            scores.iter().zip(&self.candidates).map(|(score, it)| (it.1, ((least - score) / softness).exp())),
        )
    }

    /// The error of the predicted times, as a logarithm. Fast candidates count most.
    fn time_error(&self, costs: &Costs) -> f64 {
        mean(self.candidates.iter().map(|(sample, loss)| {
            let error = (costs.time(&sample.demand, &sample.gpu) / self.best_us).ln() - loss;
            (error.abs(), (-2.0 * loss).exp())
        }))
    }

    /// The squared error of the predicted registers, where the assembler was free to choose.
    fn register_error(&self, costs: &Costs) -> f64 {
        let free =
            self.candidates.iter().map(|it| &it.0).filter(|it| it.demand.resident == 0.0 && it.registers > 0);
        mean(free.map(|Sample { demand, registers, .. }| {
            ((costs.registers(demand).min(demand.register_limit()) / f64::from(*registers)).ln().powi(2), 1.0)
        }))
    }
}

/// The mean of values that come with weights, or 0 of none.
fn mean(values: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, total) =
        values.fold((0.0, 0.0), |(sum, total), (value, weight)| (sum + value * weight, total + weight));
    if total > 0.0 { sum / total } else { 0.0 }
}

fn over(kernels: &[Kernel], measure: impl Fn(&Kernel) -> f64 + Send + Sync) -> f64 {
    let each: Vec<_> = kernels.par_iter().map(measure).collect();
    mean(each.into_iter().map(|value| (value, 1.0)))
}

fn loss(kernels: &[Kernel], mut costs: Costs) -> f64 {
    let mut present = Costs::FITTED;
    let straying: f64 =
        costs.named().iter().zip(present.named()).map(|(a, b)| (*a.1 / *b.1).ln().powi(2)).sum();
    let each = |kernel: &Kernel| {
        kernel.regret(&costs, SOFTNESS)
            + TIME_WEIGHT * kernel.time_error(&costs)
            + REGISTER_WEIGHT * kernel.register_error(&costs)
    };
    over(kernels, each) + STRAYING_WEIGHT * straying
}

/// Scales one constant at a time, by ever smaller factors, and keeps each change that helps.
fn fit(kernels: &[Kernel]) -> Costs {
    let (mut best, mut least) = (Costs::FITTED, loss(kernels, Costs::FITTED));
    for factor in [1.3_f64, 1.3, 1.15, 1.15, 1.15, 1.07, 1.07, 1.07, 1.03, 1.03, 1.03, 1.01, 1.01] {
        for (number, factor) in (0..best.named().len()).flat_map(|it| [(it, factor), (it, 1.0 / factor)]) {
            let mut tried = best;
            *tried.named()[number].1 *= factor;
            let loss = loss(kernels, tried);
            if loss < least {
                (best, least) = (tried, loss);
            }
        }
    }
    best
}

fn report(title: &str, kernels: &[Kernel], costs: &Costs) {
    let percent = |logarithm: f64| 100.0 * logarithm.exp_m1();
    println!(
        "{title}: its pick is {:.1}% behind the best, times are off by {:.1}% and registers by {:.0}%",
        percent(over(kernels, |kernel| kernel.regret(costs, f64::MIN_POSITIVE))),
        percent(over(kernels, |kernel| kernel.time_error(costs))),
        percent(over(kernels, |kernel| kernel.register_error(costs)).sqrt()),
    );
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = env::args().skip(1).peekable();
    let (only_judges, mut kernels) = (paths.next_if_eq("--judge").is_some(), Vec::new());
    for path in paths {
        let text = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        let workloads: BTreeMap<String, Workload> =
            serde_json::from_str(&text).map_err(|error| format!("{path}: {error}"))?;
        let taken = workloads.into_iter().filter(|(name, _)| only_judges || !name.starts_with("report_"));
        kernels.extend(taken.flat_map(|(_, workload)| workload.kernels).filter_map(Kernel::new));
    }
    if kernels.is_empty() {
        return Err(
            "give files from `hotfuse tune --device cuda --survey COUNT --json` that have a large kernel"
                .into(),
        );
    }
    let chosen = 100.0 * over(&kernels, |kernel| kernel.candidates[0].1).exp_m1();
    println!("{} kernels: the untuned choice is {chosen:.1}% behind the best candidate", kernels.len());
    report("the present model", &kernels, &Costs::FITTED);
    if !only_judges {
        let mut fitted = fit(&kernels);
        report("the fitted model", &kernels, &fitted);
        for (name, value) in fitted.named() {
            println!("    {name}: {value:.*},", (2.0 - value.log10().floor()).max(1.0) as usize);
        }
    }
    Ok(())
}
