//! The quick check of a run's tensors, which passes only the very numbers that were prepared.
//!
//! Each rank has a loop of its own, in which a shape is a few wide loads. Tensors of one layout take their turns
//! together, so what they are compared with stays in registers.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use crate::dlpack::{DLDataType, DLDevice, DLTensor};

const MOST_AXES: usize = 8;

/// What a tensor is expected to be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stencil {
    rank: usize,
    kind: [u64; 2],
    /// For each two axes, their extents and then their strides.
    pairs: [[[i64; 2]; 2]; MOST_AXES / 2],
    /// What null strides stand for.
    row_major: [i64; MOST_AXES],
}

/// A tensor's device, rank and dtype, which lie side by side and are compared as two words.
#[inline(always)]
fn kind_of(tensor: &DLTensor) -> [u64; 2] {
    let (DLDevice { device_type, device_id }, DLDataType { code, bits, lanes }) =
        (tensor.device, tensor.dtype);
    let word = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
    let dtype = u32::from(code) | u32::from(bits) << 8 | u32::from(lanes) << 16;
    [word(device_type, device_id as u32), word(tensor.ndim, dtype)]
}

impl Stencil {
    /// `model` gives only the device, the rank and the dtype.
    pub fn new(model: &DLTensor, shape: &[i64], strides: &[i64], dense: &[i64]) -> Self {
        let (mut pairs, mut row_major) = ([[[0; 2]; 2]; MOST_AXES / 2], [0; MOST_AXES]);
        for axis in 0..shape.len().min(MOST_AXES) {
            pairs[axis / 2][0][axis % 2] = shape[axis];
            pairs[axis / 2][1][axis % 2] = strides[axis];
            row_major[axis] = dense[axis];
        }
        Self { kind: kind_of(model), pairs, row_major, rank: shape.len() }
    }

    /// Whether a tensor has data, and the very numbers that were prepared.
    ///
    /// # Safety
    /// `RANK` and `row_major` must be the stencil's. The tensor's shape and strides must each be null, or have `ndim`
    /// numbers.
    #[inline(always)]
    unsafe fn matches<const RANK: usize>(&self, row_major: *const i64, tensor: &DLTensor) -> bool {
        let shape = tensor.shape;
        let strides = if tensor.strides.is_null() { row_major } else { tensor.strides };
        // SAFETY: this is asked only once the ranks agree, of an array that is there and aligned.
        let difference = |given: *const i64, list: usize| unsafe {
            (0..RANK).fold(0, |bits, axis| bits | *given.add(axis) ^ self.pairs[axis / 2][list][axis % 2])
        };
        kind_of(tensor) == self.kind
            && !tensor.data.is_null()
            && (RANK == 0 || !shape.is_null())
            && (shape.addr() | strides.addr()).is_multiple_of(align_of::<i64>())
            && difference(shape, 0) | difference(strides, 1) == 0
    }
}

/// One tensor of a list.
struct Member {
    /// Its number among the inputs, or among the outputs.
    index: usize,
    /// Its place in the list.
    place: usize,
}

/// A stencil, and how many of the next members have it.
type Group = (Stencil, usize);

/// The tensors of one rank.
struct OfRank {
    rank: usize,
    groups: Vec<Group>,
    members: Vec<Member>,
}

/// The check of a list of tensors.
pub struct Stencils(Vec<OfRank>);

impl Stencils {
    /// Takes each tensor's number, with its stencil.
    pub fn new(tensors: impl Iterator<Item = (usize, Stencil)>) -> Self {
        let mut sorted = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (place, (index, stencil)) in tensors.enumerate() {
            sorted.entry(stencil.rank).or_default().entry(stencil).or_default().push(Member { index, place });
        }
        let of_rank = |(rank, groups): (usize, BTreeMap<Stencil, Vec<Member>>)| OfRank {
            rank,
            groups: groups.iter().map(|(&stencil, members)| (stencil, members.len())).collect(),
            members: groups.into_values().flatten().collect(),
        };
        Self(sorted.into_iter().map(of_rank).collect())
    }

    /// Whether every tensor matches. If so, each one's address has been written at its place.
    ///
    /// # Safety
    /// There must be an address for each tensor. Shapes and strides must each be null, or have `ndim` numbers.
    #[inline(always)]
    pub unsafe fn locate<'a>(
        &self,
        tensor_at: impl Fn(usize) -> Option<&'a DLTensor> + Copy,
        addresses: &mut [MaybeUninit<*mut u8>],
    ) -> bool {
        // SAFETY: the caller's promise, and each list is of that rank.
        self.0.iter().all(|tensors| unsafe {
            match tensors.rank {
                0 => tensors.locate::<0>(tensor_at, addresses),
                1 => tensors.locate::<1>(tensor_at, addresses),
                2 => tensors.locate::<2>(tensor_at, addresses),
                3 => tensors.locate::<3>(tensor_at, addresses),
                4 => tensors.locate::<4>(tensor_at, addresses),
                5 => tensors.locate::<5>(tensor_at, addresses),
                6 => tensors.locate::<6>(tensor_at, addresses),
                7 => tensors.locate::<7>(tensor_at, addresses),
                8 => tensors.locate::<8>(tensor_at, addresses),
                _ => false,
            }
        })
    }
}

impl OfRank {
    /// # Safety
    /// As for [`Stencils::locate`], and `RANK` must be theirs.
    #[inline(never)]
    unsafe fn locate<'a, const RANK: usize>(
        &self,
        tensor_at: impl Fn(usize) -> Option<&'a DLTensor>,
        addresses: &mut [MaybeUninit<*mut u8>],
    ) -> bool {
        let mut rest = self.members.as_slice();
        for (stencil, count) in &self.groups {
            // A copy cannot change as addresses are written, so it is loaded once.
            let (stencil, row_major) = (*stencil, stencil.row_major.as_ptr());
            for member in rest.split_off(..*count).expect("the groups count the members") {
                // SAFETY: the caller's promise.
                unsafe {
                    match tensor_at(member.index) {
                        Some(tensor) if stencil.matches::<RANK>(row_major, tensor) => {
                            addresses.get_unchecked_mut(member.place).write(tensor.address())
                        }
                        _ => return false,
                    };
                }
            }
        }
        true
    }
}
