//! Reverse-mode differentiation. It appends to the tape, so a gradient can be differentiated again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::Pieces;
use super::tape::{self, Origin, Tape, Var};
use crate::Result;

/// The gradient by each source, given each output with its seed. All are floats, and a seed has its
/// output's shape and dtype.
pub(crate) fn gradients(seeded: &[(Var, Var)], sources: &[Var]) -> Result<Vec<Var>> {
    gradients_from(Var::FIRST, seeded, sources)
}

/// The same, as if the steps before `first` had no inputs.
pub(super) fn gradients_from(first: Var, seeded: &[(Var, Var)], sources: &[Var]) -> Result<Vec<Var>> {
    let path = tape::with(|tape| steps_between(tape, sources, seeded.iter().map(|&(output, _)| output)));
    let on_path: FxHashSet<Var> = path.iter().copied().collect();
    let mut sums = FxHashMap::default();
    for &(output, seed) in seeded {
        accumulate(&mut sums, output, seed);
    }
    let mut pieces = Pieces::among(&path);
    for &var in path.iter().rev() {
        tape::check_room()?;
        for part in pieces.take(var) {
            accumulate(&mut sums, var, part);
        }
        let (inputs, rule) = tape::with(|tape| {
            tape.running = tape.step(var).origin.map(Origin::gradient);
            (tape.step(var).inputs.clone(), tape.step(var).rule.clone())
        });
        let Some(rule) = rule.filter(|_| var >= first && inputs.iter().any(|input| on_path.contains(input)))
        else {
            continue;
        };
        if pieces.keep(var, sums[&var]) {
            continue;
        }
        for (input, part) in inputs.into_iter().zip(rule(sums[&var], &on_path)?) {
            if on_path.contains(&input) {
                let part = part.sum_to(&input.shape()).cast(input.dtype());
                if tape::with(|tape| tape.step(input).origin != tape.step(var).origin) {
                    part.declare_result();
                }
                accumulate(&mut sums, input, part);
            }
        }
    }
    Ok(sources
        .iter()
        .map(|source| sums.get(source).map_or_else(|| source.full_like(0.0), |g| g.alias()))
        .collect())
}

/// The steps that depend on a source and that an output depends on, in the tape's order. The search
/// starts from the outputs, so that many small gradients in one long program stay cheap.
fn steps_between(tape: &Tape, sources: &[Var], outputs: impl Iterator<Item = Var>) -> Vec<Var> {
    let Some(&earliest) = sources.iter().min() else { return Vec::new() };
    let mut pending: Vec<Var> = outputs.collect();
    let mut seen = FxHashSet::default();
    while let Some(var) = pending.pop() {
        if var >= earliest && seen.insert(var) {
            pending.extend(&tape.step(var).inputs);
        }
    }
    let mut path: Vec<Var> = seen.into_iter().collect();
    path.sort_unstable();
    let mut dependent: FxHashSet<Var> = sources.iter().copied().collect();
    path.retain(|&var| {
        if tape.step(var).inputs.iter().any(|input| dependent.contains(input)) {
            dependent.insert(var);
        }
        dependent.contains(&var)
    });
    path
}

fn accumulate(sums: &mut FxHashMap<Var, Var>, var: Var, part: Var) {
    let sum = sums.get(&var).map_or(part, |sum| (sum.wide() + part.wide()).cast(part.dtype()));
    sums.insert(var, sum);
}
