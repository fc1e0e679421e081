//! Finds the tensors of a call that may share memory, without comparing every pair of a long list.

use smallvec::SmallVec;

use crate::Geometry;

/// A tensor that a call reaches.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    /// The address of its element whose coordinates are all zero.
    pub address: usize,
    /// Its layout.
    pub geometry: &'a Geometry,
    /// Whether the call writes it.
    pub is_written: bool,
}

/// Calls `meet` once for each pair that may share a byte and of which one or both are written, in no fixed order.
///
/// It goes through the tensors by their lowest addresses, and compares each only with those that reach so far.
pub fn for_each_meeting<'a>(
    count: usize,
    tensor: impl Fn(usize) -> Reach<'a>,
    mut meet: impl FnMut(usize, usize),
) {
    let bounds = |number: usize| {
        let Reach { address, geometry, .. } = tensor(number);
        [geometry.span().start, geometry.span().end].map(|offset| address.wrapping_add_signed(offset))
    };
    let mut starts: SmallVec<[_; 256]> = (0..count).map(|number| (bounds(number)[0], number)).collect();
    starts.sort_unstable();
    // The tensors that are only read, and those that are written, each with its end.
    let mut open = [(); 2].map(|()| SmallVec::<[(usize, u32); 128]>::new());
    for (start, number) in starts {
        let own = tensor(number);
        for others in &mut open[usize::from(!own.is_written)..] {
            others.retain(|(end, _)| *end > start);
            for &(_, index) in others.iter() {
                let other = tensor(index as usize);
                if own.geometry.may_meet(own.address, other.geometry, other.address) {
                    meet(number.min(index as usize), number.max(index as usize));
                }
            }
        }
        open[usize::from(own.is_written)].push((bounds(number)[1], number as u32));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use hotfuse_ir::DType;

    use super::*;

    #[test]
    fn a_sweep_finds_what_comparing_every_pair_does() {
        let (mut rng, mut met) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let mut tensor = |_| {
                let (shape, strides) =
                    ([rng.usize(0..5), rng.usize(1..4)], [rng.isize(-9..9), rng.isize(-1..3)]);
                (
                    4096 + 4 * rng.usize(..200),
                    Geometry::new(DType::F32, &shape, &strides).unwrap(),
                    rng.bool(),
                )
            };
            let all: Vec<_> = (0..30).map(&mut tensor).collect();
            let reach = |it: usize| Reach { address: all[it].0, geometry: &all[it].1, is_written: all[it].2 };
            let mut found = Vec::new();
            for_each_meeting(all.len(), reach, |a, b| found.push((a, b)));
            for (a, b) in (0..all.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
                let meets = |a: usize, b: usize| all[a].1.may_meet(all[a].0, &all[b].1, all[b].0);
                let times = found.iter().filter(|&&pair| pair == (a, b)).count();
                // Either order may prove that two tensors interleave.
                let is_written = all[a].2 || all[b].2;
                assert!(times >= usize::from(is_written && meets(a, b) && meets(b, a)));
                assert!(times <= usize::from(is_written && (meets(a, b) || meets(b, a))));
            }
            met += found.len();
        }
        assert!(met > 1000, "{met}");
    }

    #[test]
    fn each_tensor_of_a_list_that_is_updated_in_place_is_looked_at_a_few_times() {
        const COUNT: usize = 10_000;
        let (geometry, looks) = (Geometry::dense(DType::F32, &[16]).unwrap(), Cell::new(0));
        let reach = |number: usize| {
            looks.set(looks.get() + 1);
            Reach {
                address: 64 * (1 + number % COUNT * 7919 % COUNT),
                geometry: &geometry,
                is_written: number >= COUNT,
            }
        };
        let mut pairs = 0;
        for_each_meeting(2 * COUNT, reach, |a, b| pairs += usize::from(b == a + COUNT));
        assert_eq!(pairs, COUNT);
        assert!(looks.get() <= 8 * COUNT, "{}", looks.get());
    }
}
