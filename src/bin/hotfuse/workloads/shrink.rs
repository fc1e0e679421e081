//! Makes a workload's inputs small enough for the reference interpreter.
//!
//! Nothing says which axes belong together or which extents the program spells out, so each cut is tried,
//! and kept if the program still accepts it.

use anyhow::Result;

use super::{Described, Inputs};
use crate::random::Random;

/// The elements in the largest input at which the reference takes some milliseconds.
const SMALL: usize = 1 << 15;

impl Inputs {
    /// These inputs, cut from the outermost axis inwards for as long as `accepts` agrees.
    pub(super) fn shrunk(&self, accepts: impl Fn(&Self) -> bool) -> Result<Self> {
        let mut inputs = self.clone();
        let rank = self.tensors().map(|random| random.dense.shape().len()).max().unwrap_or(0);
        // An axis of 1 broadcasts and hides mistakes, so it is the last resort.
        for (least, axis) in [2, 1].into_iter().flat_map(|least| (0..rank).map(move |axis| (least, axis))) {
            let mut extents: Vec<_> =
                inputs.tensors().filter_map(|random| random.dense.shape().get(axis).copied()).collect();
            extents.sort_unstable();
            extents.dedup();
            for &extent in extents.iter().rev() {
                let largest = inputs.tensors().map(Random::count).max().unwrap_or(0);
                let smaller = (extent / largest.div_ceil(SMALL).max(1)).max(least);
                if smaller >= extent || (least == 1 && largest <= 8 * SMALL) {
                    continue;
                }
                for on_any_axis in [false, true] {
                    let cut = |shape: &[usize], at: usize| match shape[at] == extent
                        && (on_any_axis || at == axis)
                    {
                        true => smaller,
                        false => shape[at],
                    };
                    let candidate = inputs.resized(cut)?;
                    if accepts(&candidate) {
                        inputs = candidate;
                        break;
                    }
                }
            }
        }
        Ok(inputs)
    }

    pub(super) fn resized(&self, change: impl Fn(&[usize], usize) -> usize) -> Result<Self> {
        let mut inputs = self.clone();
        for (_, described) in &mut inputs.0 {
            if let Described::Tensor(random) = described {
                *random = random.resized(&change)?;
                // Indices stay within the axis that they are for.
                let Some(limit) = random.limit else { continue };
                let shapes = self.tensors().map(|other| other.dense.shape());
                let axes = shapes.flat_map(|shape| (0..shape.len()).map(move |axis| (shape, axis)));
                let bounding = axes.filter(|&(shape, axis)| shape[axis] as u64 == limit);
                let least = bounding.map(|(shape, axis)| change(shape, axis).max(2) as u64).min();
                random.limit = least.or(random.limit);
            }
        }
        Ok(inputs)
    }
}

#[cfg(test)]
mod tests {
    use hotfuse::Device;

    use super::super::{BUILT_IN, check, parse};
    use crate::random::Random;

    #[test]
    fn every_shipped_workload_is_valid_and_shrinks_to_what_the_reference_can_run() {
        let reference = Device::reference().unwrap();
        let (built_in, sweep) =
            (parse(BUILT_IN).unwrap(), parse(include_str!("../../../../benches/sweep.toml")));
        assert_eq!(built_in.len(), 43);
        let between = parse(include_str!("../../../../benches/between.toml")).unwrap();
        for workload in built_in.iter().chain(&sweep.unwrap()).chain(&between) {
            let (function, inputs) = workload.program().unwrap();
            function.prepare(&reference, &inputs.specs().unwrap()).unwrap();
            let small = inputs.shrunk(|inputs| check::has_results(&function, inputs, &reference)).unwrap();
            let largest = small.tensors().map(Random::count).max().unwrap();
            assert!((1 << 10..=1 << 20).contains(&largest), "{}: {largest}", workload.name);
        }
    }
}
