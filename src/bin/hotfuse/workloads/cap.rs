//! Cuts a workload down to a number of bytes, for a machine that is smaller than the one it was written for.
//!
//! All large tensors shrink by one factor, along their outer axes, so the rows keep their width and the kernels their
//! kind. As in `shrink`, a cut stands if the program accepts it.

use anyhow::Result;
use hotfuse::{Device, DynFunction, Spec};

use super::Inputs;
use crate::random::Random;

/// A tensor with less than this share of the cap need not shrink.
const MINOR_SHARE: u64 = 32;

/// Smaller inputs that move at most `cap` bytes, or as few as the program allows. `stated` is the workload's own count
/// of bytes, which is returned scaled as the tensor that shrank most.
pub(super) fn capped(
    function: &DynFunction,
    inputs: &Inputs,
    stated: Option<u64>,
    cap: u64,
) -> Result<(Inputs, Option<u64>)> {
    let reference = Device::reference()?;
    let tensors_of = |inputs: &Inputs| -> Result<Vec<Spec>> {
        let prepared = function.prepare(&reference, &inputs.specs()?)?;
        Ok(inputs.tensors().map(|random| &random.dense).chain(prepared.outputs()).cloned().collect())
    };
    let (mut inputs, mut tensors) = (inputs.clone(), tensors_of(inputs)?);
    let goal = Goal { whole: &sizes(&tensors), stated, cap };
    for (least, tensor, axis) in places(&inputs) {
        if goal.bytes(&sizes(&tensors)) <= cap {
            break;
        }
        let shape = tensors[tensor].shape();
        let extent = shape[axis];
        let cut_to = |smaller: usize| {
            TIES.into_iter().find_map(|tie| {
                let cut = |other: &[usize], at: usize| match tie.holds((shape, axis), (other, at)) {
                    true => other[at] / extent * smaller,
                    false => other[at],
                };
                let candidate = inputs.resized(cut).ok().filter(|it| goal.keeps_rows(&inputs, it))?;
                let found = tensors_of(&candidate).ok()?;
                let mut pairs = tensors.iter().zip(&found);
                pairs.all(|(old, new)| follows(old, new, [extent, smaller])).then_some((candidate, found))
            })
        };
        // A program that spells out an extent may take only multiples of it.
        let divisors = || (least..extent).filter(|divisor| extent % divisor == 0);
        let Some((_, probed)) = divisors().rev().take(1).chain(least..extent.min(3)).find_map(cut_to) else {
            continue;
        };
        let wanted =
            ((extent as f64 * goal.share_to_keep(&sizes(&tensors), &sizes(&probed))) as usize).max(least);
        let mut extents = (wanted..extent).take(1).chain(divisors().filter(|&divisor| divisor > wanted));
        if let Some(found) = extents.find_map(cut_to) {
            (inputs, tensors) = found;
        }
    }
    Ok((inputs, stated.map(|_| goal.bytes(&sizes(&tensors)))))
}

fn sizes(tensors: &[Spec]) -> Vec<u64> {
    tensors.iter().map(|spec| spec.bytes() as u64).collect()
}

/// Which axes of other tensors are cut together with one.
#[derive(Clone, Copy)]
enum Tie {
    /// Those of its extent and place, in tensors of its rank.
    Rank,
    /// Those of its extent and place.
    Place,
    /// Those, and first axes that are its tensor's leading ones flattened.
    Flattened,
    /// Those of its extent.
    Extent,
}

const TIES: [Tie; 4] = [Tie::Rank, Tie::Place, Tie::Flattened, Tie::Extent];

impl Tie {
    fn holds(self, (shape, axis): (&[usize], usize), (other, at): (&[usize], usize)) -> bool {
        let is_equal = other[at] == shape[axis];
        let is_flattened = |end: usize| at == 0 && other[0] == shape[..end].iter().product::<usize>();
        match self {
            Self::Rank => is_equal && at == axis && other.len() == shape.len(),
            Self::Place => is_equal && at == axis,
            Self::Flattened => is_equal && at == axis || (axis + 1..shape.len()).any(is_flattened),
            Self::Extent => is_equal,
        }
    }
}

/// Whether each axis of a tensor is as it was, or has shrunk as the one that was cut. Otherwise the program has taken
/// that extent for another that happened to be equal, and now means something else.
fn follows(old: &Spec, new: &Spec, [extent, smaller]: [usize; 2]) -> bool {
    let follows = |(axis, (&old, &new)): (usize, (&usize, &usize))| {
        new == old
            || (axis == 0 || old % extent == 0)
                && new as u128 * extent as u128 == old as u128 * smaller as u128
    };
    old.shape().len() == new.shape().len() && old.shape().iter().zip(new.shape()).enumerate().all(follows)
}

/// Where to cut, in turn: the least extent to leave, a tensor, and one of its axes. An axis of 1 broadcasts and makes
/// other kernels, so it is the last resort.
fn places(inputs: &Inputs) -> Vec<(usize, usize, usize)> {
    let mut places = Vec::new();
    for (tensor, random) in inputs.tensors().enumerate() {
        let axes = random.axes_from_outermost();
        for (depth, &axis) in axes.iter().enumerate().take(axes.len().max(2) - 1) {
            places.extend(
                [2, 1].map(|least| ((least == 1, depth, !random.dense.bytes()), (least, tensor, axis))),
            );
        }
    }
    places.sort_unstable();
    places.into_iter().map(|(_, place)| place).collect()
}

struct Goal<'a> {
    /// The bytes of each input and output before any cut.
    whole: &'a [u64],
    stated: Option<u64>,
    cap: u64,
}

impl Goal<'_> {
    fn large(&self) -> impl Iterator<Item = usize> {
        (0..self.whole.len()).filter(|&tensor| self.whole[tensor] > self.cap / MINOR_SHARE)
    }

    /// The fewest bytes to move, if the tensors have these sizes.
    fn bytes(&self, sizes: &[u64]) -> u64 {
        let Some(stated) = self.stated else { return sizes.iter().sum() };
        let shares = self.large().map(|tensor| sizes[tensor] as f64 / self.whole[tensor] as f64);
        (stated as f64 * shares.fold(1.0, f64::min)).ceil() as u64
    }

    /// The share of an axis to keep, given the sizes before and after some cut of it.
    fn share_to_keep(&self, sizes: &[u64], probed: &[u64]) -> f64 {
        let large: u64 = self.large().map(|tensor| self.whole[tensor]).sum();
        let minor = if self.stated.is_some() { 0 } else { self.bytes(self.whole) - large };
        let room = self.cap.saturating_sub(minor).max(self.cap / 2);
        let factor = room as f64 / self.stated.unwrap_or(large) as f64;
        let changed = self.large().filter(|&tensor| probed[tensor] < sizes[tensor]);
        let shares = changed.map(|tensor| factor * self.whole[tensor] as f64 / sizes[tensor] as f64);
        shares.reduce(f64::max).unwrap_or(1.0)
    }

    /// Whether the large inputs with several axes still have their innermost one.
    fn keeps_rows(&self, before: &Inputs, after: &Inputs) -> bool {
        let width = |random: &Random| match random.axes_from_outermost()[..] {
            [_, .., inner] => Some(random.dense.shape()[inner]),
            _ => None,
        };
        let mut pairs = before.tensors().zip(after.tensors()).zip(self.whole);
        pairs.all(|((old, new), &bytes)| bytes <= self.cap / MINOR_SHARE || width(old) == width(new))
    }
}

#[cfg(test)]
mod tests {
    use super::super::parse;
    use super::*;

    fn shapes_under(cap: u64, entry: &str) -> (Vec<Vec<usize>>, Option<u64>) {
        let workload = parse(&format!("[a]\n{entry}")).unwrap().remove(0);
        let (function, inputs) = workload.program().unwrap();
        let (inputs, bytes) = capped(&function, &inputs, workload.entry.bytes.map(u64::from), cap).unwrap();
        (inputs.tensors().map(|random| random.dense.shape().to_vec()).collect(), bytes)
    }

    #[test]
    fn unrelated_tensors_shrink_by_one_factor_and_keep_their_rows() {
        let entry = "program = 'y = x + b; z = -w'
            inputs = { x = 'f32[2,4096,256]', b = 'f32[256]', w = 'f32[1024,512]' }";
        let whole = vec![vec![2, 4096, 256], vec![256], vec![1024, 512]];
        assert_eq!(shapes_under(21 << 20, entry).0, whole);
        assert_eq!(shapes_under((5 << 20) + 1024, entry).0, [vec![2, 1024, 256], vec![256], vec![256, 512]]);
    }

    #[test]
    fn the_outer_axes_are_those_of_memory_and_stated_bytes_shrink_too() {
        let entry =
            "program = 'y = x[:, :8]'\nbytes = 2097152\ninputs = { x = 'f32[2,16,128,128]:channels_last' }";
        assert_eq!(shapes_under(1 << 18, entry), (vec![vec![2, 16, 16, 128]], Some(1 << 18)));
    }

    #[test]
    fn a_tensor_with_flattened_axes_shrinks_along() {
        let entry =
            "program = 'y = x + reshape(z, x.shape)'\ninputs = { x = 'f32[8,100,64]', z = 'f32[800,64]' }";
        assert_eq!(shapes_under(3 * 400 * 64 * 4, entry).0, [vec![4, 100, 64], vec![400, 64]]);
    }

    #[test]
    fn an_extent_that_the_program_spells_out_is_left_as_small_as_it_may_be() {
        let entry = "program = 'y = -reshape(x, [-1, 1024, 64])'\ninputs = { x = 'f32[4096,64]' }";
        assert_eq!(shapes_under(1 << 16, entry).0, [vec![1024, 64]]);
    }
}
