//! What a plan depends on in the addresses of a run: alignment, and which tensors overlap.

use hotfuse_ir::problem::{Overlap, Problem};
use hotfuse_ir::target::Target;
use smallvec::SmallVec;

use super::Shaped;
use crate::{Error, Geometry, Result};

/// A CPU's loads and ordinary stores take any address, but streaming stores fault unless they are aligned.
/// Outputs that span fewer bytes than this get none, so that one plan serves them at any address.
pub(crate) const CPU_ALIGNS_FROM: usize = 2 << 20;

/// A word for each input and then each output: the misalignment in the low byte, and the overlap above.
#[derive(Default)]
pub(crate) struct Placement(SmallVec<[u32; 256]>);

/// A tensor at an address.
#[derive(Clone, Copy)]
struct Located<'a>(usize, &'a Geometry);

impl Placement {
    pub fn words(&self) -> &[u32] {
        &self.0
    }

    /// Aligned tensors, with each output over the input of that number or over none.
    pub fn expect(&mut self, shaped: &Shaped, in_place: &[Option<usize>]) {
        self.0.extend(shaped.inputs.iter().map(|_| 0));
        let overlap = |output: usize| match in_place.get(output) {
            Some(&Some(input)) if !shaped.outputs[output].is_empty() => Overlap::Input(input),
            _ => Overlap::None,
        };
        self.0.extend((0..shaped.outputs.len()).map(|output| encode(0, overlap(output))));
    }

    /// The placement of a run. It refuses addresses that cannot be right, and outputs that overlap.
    pub fn observe(
        &mut self,
        shaped: &Shaped,
        target: Option<&Target>,
        inputs: &[usize],
        outputs: &[usize],
    ) -> Result<()> {
        let mask = target.map_or(0, |target| target.alignment() as usize - 1);
        let gpu = matches!(target, Some(Target::Gpu(_)));
        let inputs =
            || inputs.iter().zip(&shaped.inputs).map(|(&address, geometry)| Located(address, geometry));
        let outputs =
            || outputs.iter().zip(&shaped.outputs).map(|(&address, geometry)| Located(address, geometry));

        for (index, input) in inputs().enumerate() {
            input.check("input tensor", index)?;
            self.0.push(encode(if gpu { input.misalignment(mask) } else { 0 }, Overlap::None));
        }
        for (index, output) in outputs().enumerate() {
            output.check("output", index)?;
            if let Some(other) = outputs().take(index).position(|other| output.may_meet(other)) {
                return Err(Error::Argument(format!("outputs {other} and {index} overlap in memory")));
            }
            let mut overlap = Overlap::None;
            for (number, input) in inputs().enumerate().filter(|&(_, input)| output.may_meet(input)) {
                let exact =
                    overlap == Overlap::None && input.0 == output.0 && input.1.coincides_with(output.1);
                overlap = if exact { Overlap::Input(number) } else { Overlap::Other };
            }
            let aligns = gpu || output.1.span().len() >= CPU_ALIGNS_FROM;
            self.0.push(encode(if aligns { output.misalignment(mask) } else { 0 }, overlap));
        }
        Ok(())
    }

    /// The problem that has this placement.
    pub fn problem(&self, shaped: &Shaped) -> Problem {
        let mut problem = shaped.problem.clone();
        let (inputs, outputs) = self.0.split_at(shaped.inputs.len());
        for (layout, &word) in problem.inputs.iter_mut().zip(inputs) {
            layout.misalignment = decode(word).0;
        }
        for (output, &word) in problem.outputs.iter_mut().zip(outputs) {
            (output.layout.misalignment, output.overlap) = decode(word);
        }
        problem
    }
}

fn encode(misalignment: u32, overlap: Overlap) -> u32 {
    let overlap = match overlap {
        Overlap::None => 0,
        Overlap::Other => 1,
        Overlap::Input(input) => 2 + input as u32,
    };
    misalignment | overlap << 8
}

fn decode(word: u32) -> (u32, Overlap) {
    let overlap = match word >> 8 {
        0 => Overlap::None,
        1 => Overlap::Other,
        input => Overlap::Input(input as usize - 2),
    };
    (word & 0xff, overlap)
}

impl Located<'_> {
    fn misalignment(self, mask: usize) -> u32 {
        if self.1.is_empty() { 0 } else { (self.0 & mask) as u32 }
    }

    fn check(self, role: &str, index: usize) -> Result<()> {
        let Self(address, geometry) = self;
        if geometry.is_empty() || (address != 0 && address & (geometry.element_bytes() - 1) == 0) {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "{role} {index} is at {address:#x}, which is null or not aligned for {}",
            geometry.dtype()
        )))
    }

    /// Whether the two may share a byte. It errs only towards yes.
    fn may_meet(self, other: Self) -> bool {
        let bounds = |Self(address, geometry)| {
            (
                address.wrapping_add_signed(geometry.span().start),
                address.wrapping_add_signed(geometry.span().end),
            )
        };
        let (mine, theirs) = (bounds(self), bounds(other));
        mine.0.max(theirs.0) < mine.1.min(theirs.1) && !self.interleaves_with(other)
    }

    /// Whether the two keep to different parts of some repeating period, as column slices of a matrix do.
    fn interleaves_with(self, other: Self) -> bool {
        let period =
            |(_, stride): (usize, isize)| stride.unsigned_abs() as i64 * self.1.element_bytes() as i64;
        self.0 != other.0
            && self.1.long_axes().map(period).filter(|&period| period > 0).any(|period| {
                let ((start, length), (other_start, other_length)) =
                    (self.within(period), other.within(period));
                let gap = (other_start - start).rem_euclid(period);
                length <= gap && gap + other_length <= period
            })
    }

    /// The start and length of a range of addresses that holds every byte, modulo `period`.
    fn within(self, period: i64) -> (i64, i64) {
        let size = self.1.element_bytes() as i64;
        let (mut start, mut length) = ((self.0 as u64 % period as u64) as i64, size);
        for (extent, stride) in self.1.long_axes().filter(|&(_, stride)| stride as i64 * size % period != 0) {
            let reach = (extent as i64 - 1) * stride as i64 * size;
            start += reach.min(0);
            length += reach.abs();
        }
        (start, length)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use hotfuse_ir::DType;

    use super::*;

    fn random_tensor(rng: &mut fastrand::Rng) -> (usize, Geometry) {
        let dtype = rng.choice([DType::U8, DType::F16, DType::F32]).unwrap();
        let shape: Vec<usize> = (0..rng.usize(0..4)).map(|_| rng.usize(0..4)).collect();
        let strides: Vec<isize> =
            shape.iter().map(|_| rng.choice([-8, -1, 0, 1, 2, 3, 4, 8, 16]).unwrap()).collect();
        (4096 + rng.usize(0..16) * dtype.bytes() as usize, Geometry::new(dtype, &shape, &strides).unwrap())
    }

    fn bytes_of((address, geometry): &(usize, Geometry)) -> Vec<usize> {
        let mut bytes = Vec::new();
        geometry.for_each_offset(|offset| {
            bytes
                .extend((0..geometry.element_bytes()).map(|byte| address.wrapping_add_signed(offset) + byte));
        });
        bytes
    }

    #[test]
    fn no_shared_byte_goes_unnoticed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut interleaved = 0;
        for _ in 0..20_000 {
            let (a, b) = (random_tensor(&mut rng), random_tensor(&mut rng));
            let distinct: HashSet<usize> = bytes_of(&a).into_iter().collect();
            assert!(a.1.may_overlap_itself() || distinct.len() == a.1.bytes(), "{a:?}");
            let shared = bytes_of(&b).iter().any(|byte| distinct.contains(byte));
            assert!(Located(a.0, &a.1).may_meet(Located(b.0, &b.1)) || !shared, "{a:?} and {b:?}");
            interleaved += usize::from(Located(a.0, &a.1).interleaves_with(Located(b.0, &b.1)));
        }
        assert!(interleaved > 500);
    }
}
