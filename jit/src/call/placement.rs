//! What a plan depends on in the addresses of a run: alignment, and which tensors overlap.

use hotfuse_compiler::plan::STREAMS_FROM;
use hotfuse_ir::problem::{Overlap, Problem};
use hotfuse_ir::target::Target;
use smallvec::SmallVec;

use super::Shaped;
use super::sweep::{Reach, for_each_meeting};
use crate::{Error, Geometry, Result};

/// Up to this many pairs of an output and a tensor, comparing them all is quicker than sorting.
const FEW_PAIRS: usize = 256;

/// The tensors that are misaligned or overlap an input. For most runs there is none.
#[derive(Default)]
pub(crate) struct Placement(SmallVec<[Oddity; 128]>);

/// What is not as usual about one tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Oddity {
    /// Its number among the inputs and then the outputs.
    tensor: u32,
    misalignment: u32,
    overlap: Overlap,
}

/// A tensor at an address.
#[derive(Clone, Copy)]
struct Located<'a>(usize, &'a Geometry);

/// The low bits of addresses that a device's plans depend on.
#[derive(Clone, Copy)]
struct Alignment {
    of_inputs: usize,
    /// A CPU streams these, which takes aligned stores.
    of_large_outputs: usize,
}

impl Alignment {
    #[inline]
    fn of(target: Option<&Target>) -> Self {
        let mask = target.map_or(0, |target| target.alignment() as usize - 1);
        Self {
            of_inputs: if matches!(target, Some(Target::Gpu(_))) { mask } else { 0 },
            of_large_outputs: mask,
        }
    }

    #[inline]
    fn of_output(self, output: &Geometry) -> usize {
        if output.span().len() >= STREAMS_FROM { self.of_large_outputs } else { self.of_inputs }
    }
}

impl Placement {
    pub fn oddities(&self) -> &[Oddity] {
        &self.0
    }

    #[inline]
    fn note(&mut self, tensor: usize, misalignment: u32, overlap: Overlap) {
        if misalignment != 0 || overlap != Overlap::None {
            self.0.push(Oddity { tensor: tensor as u32, misalignment, overlap });
        }
    }

    /// Aligned tensors, with each output over the input of that number or over none.
    pub fn expect(&mut self, shaped: &Shaped, in_place: &[Option<usize>]) {
        for (index, (output, input)) in shaped.outputs.iter().zip(in_place).enumerate() {
            if let Some(input) = input.filter(|_| !output.is_empty()) {
                self.note(shaped.inputs.len() + index, 0, Overlap::Input(input));
            }
        }
    }

    /// The placement of a run. It refuses addresses that cannot be right, and outputs that overlap.
    #[inline]
    pub fn observe(
        &mut self,
        shaped: &Shaped,
        target: Option<&Target>,
        inputs: &[usize],
        outputs: &[usize],
    ) -> Result<()> {
        let wanted = Alignment::of(target);
        let is_long = outputs.len() * (inputs.len() + outputs.len()) > FEW_PAIRS;
        if !is_long && is_plain(shaped, wanted, inputs, outputs) {
            return Ok(());
        }
        self.look_closely(shaped, wanted, [inputs, outputs], is_long)
    }

    #[inline(never)]
    fn look_closely(
        &mut self,
        shaped: &Shaped,
        wanted: Alignment,
        addresses: [&[usize]; 2],
        is_long: bool,
    ) -> Result<()> {
        let [inputs, outputs] = addresses;
        let inputs =
            || inputs.iter().zip(&shaped.inputs).map(|(&address, geometry)| Located(address, geometry));
        let outputs =
            || outputs.iter().zip(&shaped.outputs).map(|(&address, geometry)| Located(address, geometry));

        for (index, input) in inputs().enumerate() {
            input.check("input tensor", index)?;
            self.note(index, input.misalignment(wanted.of_inputs), Overlap::None);
        }
        let mut note = |index: usize, output: Located<'_>, overlap: Overlap| {
            self.note(shaped.inputs.len() + index, output.misalignment(wanted.of_output(output.1)), overlap);
        };
        if is_long {
            outputs().enumerate().try_for_each(|(index, output)| output.check("output", index))?;
            let overlaps = overlaps_of_many(shaped, addresses)?;
            outputs()
                .zip(overlaps)
                .enumerate()
                .for_each(|(index, (output, overlap))| note(index, output, overlap));
            return Ok(());
        }
        for (index, output) in outputs().enumerate() {
            output.check("output", index)?;
            if let Some(other) = outputs().take(index).position(|other| output.may_meet(other)) {
                return Err(clash(other, index));
            }
            let mut overlap = Overlap::None;
            for (number, input) in inputs().enumerate().filter(|&(_, input)| output.may_meet(input)) {
                overlap = output.also_over(overlap, number, input);
            }
            note(index, output, overlap);
        }
        Ok(())
    }

    /// The problem that has this placement.
    pub fn problem(&self, shaped: &Shaped) -> Problem {
        let mut problem = shaped.problem();
        for &Oddity { tensor, misalignment, overlap } in &self.0 {
            match (tensor as usize).checked_sub(shaped.inputs.len()) {
                None => problem.inputs[tensor as usize].misalignment = misalignment,
                Some(index) => {
                    let output = &mut problem.outputs[index];
                    (output.layout.misalignment, output.overlap) = (misalignment, overlap);
                }
            }
        }
        problem
    }
}

/// Whether every tensor is sound and aligned, and no output comes near another tensor. Most runs need no more.
#[inline]
fn is_plain(shaped: &Shaped, wanted: Alignment, inputs: &[usize], outputs: &[usize]) -> bool {
    let is_aligned = |address: usize, geometry: &Geometry, mask: usize| {
        address != 0 && address & (mask | (geometry.element_bytes() - 1)) == 0
    };
    for (index, (&address, geometry)) in outputs.iter().zip(&shaped.outputs).enumerate() {
        let (start, end) = Located(address, geometry).bounds();
        let is_apart = |(&address, geometry)| {
            let other = Located(address, geometry).bounds();
            other.1 <= start || end <= other.0
        };
        if !(is_aligned(address, geometry, wanted.of_output(geometry))
            && inputs.iter().zip(&shaped.inputs).all(is_apart)
            && outputs[..index].iter().zip(&shaped.outputs).all(is_apart))
        {
            return false;
        }
    }
    inputs
        .iter()
        .zip(&shaped.inputs)
        .all(|(&address, geometry)| is_aligned(address, geometry, wanted.of_inputs))
}

/// How each output lies over the inputs.
#[inline(never)]
fn overlaps_of_many(shaped: &Shaped, [inputs, outputs]: [&[usize]; 2]) -> Result<SmallVec<[Overlap; 128]>> {
    let located = |number: usize| match number.checked_sub(inputs.len()) {
        None => Located(inputs[number], &shaped.inputs[number]),
        Some(index) => Located(outputs[index], &shaped.outputs[index]),
    };
    let reach = |number: usize| {
        let Located(address, geometry) = located(number);
        Reach { address, geometry, is_written: number >= inputs.len() }
    };
    let (mut overlaps, mut first_clash) = (SmallVec::from_elem(Overlap::None, outputs.len()), None);
    for_each_meeting(inputs.len() + outputs.len(), reach, |earlier, output| {
        let index = output - inputs.len();
        match earlier.checked_sub(inputs.len()) {
            None => overlaps[index] = located(output).also_over(overlaps[index], earlier, located(earlier)),
            Some(other) => first_clash = first_clash.into_iter().chain([(index, other)]).min(),
        }
    });
    first_clash.map_or(Ok(overlaps), |(index, other)| Err(clash(other, index)))
}

#[cold]
fn clash(first: usize, second: usize) -> Error {
    Error::Argument(format!("outputs {first} and {second} overlap in memory"))
}

impl Geometry {
    /// Whether a tensor of this geometry at `address` may share a byte with another. It errs only towards yes.
    pub fn may_meet(&self, address: usize, other: &Self, other_address: usize) -> bool {
        Located(address, self).may_meet(Located(other_address, other))
    }
}

impl Located<'_> {
    /// An output's overlap, once it is found to meet one more input.
    #[inline]
    fn also_over(self, so_far: Overlap, number: usize, input: Self) -> Overlap {
        let is_exact = so_far == Overlap::None && input.0 == self.0 && input.1.coincides_with(self.1);
        if is_exact { Overlap::Input(number) } else { Overlap::Other }
    }

    fn misalignment(self, mask: usize) -> u32 {
        if self.1.is_empty() { 0 } else { (self.0 & mask) as u32 }
    }

    #[inline]
    fn check(self, role: &str, index: usize) -> Result<()> {
        #[cold]
        fn refusal(Located(address, geometry): Located<'_>, role: &str, index: usize) -> Error {
            let dtype = geometry.dtype();
            Error::Argument(format!(
                "{role} {index} is at {address:#x}, which is null or not aligned for {dtype}"
            ))
        }
        let Self(address, geometry) = self;
        let is_sound = (address != 0 && address & (geometry.element_bytes() - 1) == 0) || geometry.is_empty();
        if is_sound { Ok(()) } else { Err(refusal(self, role, index)) }
    }

    /// The address of its lowest element, and that of the end of its highest.
    #[inline]
    fn bounds(self) -> (usize, usize) {
        let Self(address, geometry) = self;
        (address.wrapping_add_signed(geometry.span().start), address.wrapping_add_signed(geometry.span().end))
    }

    /// Whether the two may share a byte. It errs only towards yes.
    #[inline]
    fn may_meet(self, other: Self) -> bool {
        let (mine, theirs) = (self.bounds(), other.bounds());
        mine.0.max(theirs.0) < mine.1.min(theirs.1) && !self.interleaves_with(other)
    }

    /// Whether the two keep to different parts of some repeating period, as column slices of a matrix do.
    #[inline(never)]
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
