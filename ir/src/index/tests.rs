//! Checks the algebra against plain arithmetic.

use super::{Condition, Datum, Index, Mask, Var};

const EXTENTS: [u64; 3] = [4, 6, 5];

fn points() -> impl Iterator<Item = [i64; 3]> {
    (0..120).map(|flat| [flat / 30, flat / 5 % 6, flat % 5])
}

fn value_at(index: &Index, point: [i64; 3]) -> i64 {
    index.evaluate(&|var| point[var.id])
}

/// A random index, with its value at every point.
fn random(rng: &mut fastrand::Rng, depth: u32) -> (Index, Vec<i64>) {
    if depth == 0 {
        let id = rng.usize(..3);
        return (Index::var(id, EXTENTS[id]), points().map(|point| point[id]).collect());
    }
    let (index, values) = random(rng, depth - 1);
    let number = [1, 2, 3, 4, 5, 6, 8, 12, 20, 30][rng.usize(..10)];
    let map = |f: &dyn Fn(i64) -> i64| values.iter().map(|&value| f(value)).collect();
    match rng.u8(..7) {
        0 => (index.div_mod(number).0, map(&|value| value.div_euclid(number))),
        1 => (index.div_mod(number).1, map(&|value| value.rem_euclid(number))),
        2 => (index * -1 + number, map(&|value| number - value)),
        3 => {
            let shape = [7, number as u64, 2];
            (Index::flatten(&index.unflatten(&shape), &shape), values)
        }
        _ => {
            let (other, more) = random(rng, depth - 1);
            (index * number + other, values.iter().zip(more).map(|(a, b)| a * number + b).collect())
        }
    }
}

#[test]
fn simplified_indices_keep_their_values_ranges_residues_and_signs() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let (index, values) = random(&mut rng, 4);
        let (low, high) = index.range();
        let bound = values[rng.usize(..values.len())];
        let condition = Condition::less(index.clone(), bound.into());
        for (point, value) in points().zip(values) {
            assert_eq!(value_at(&index, point), value, "{index}");
            assert!((low..=high).contains(&value), "{index}");
            assert!(index.residue(4).is_none_or(|residue| residue == value.rem_euclid(4)), "{index}");
            assert_eq!(value_at(condition.index(), point) >= 0, value < bound, "{index} < {bound}");
        }
    }
}

#[test]
fn a_reshape_of_dense_memory_leaves_no_division() {
    let flat = Index::var(0, 360);
    assert_eq!(Index::dot(&flat.unflatten(&[3, 4, 5, 6]), &[120, 30, 6, 1]), flat);
}

#[test]
fn elements_of_an_aligned_vector_share_their_bound() {
    let inside = |element| Mask::within(&(Index::var(0, 32) * 4 + element), 112);
    assert_eq!(inside(0), inside(3));
    assert!(!inside(0).is_always());
}

#[test]
fn a_row_that_data_names_keeps_its_bounds_its_alignment_and_its_stride() {
    let row = Index::from(Datum { id: 7, extent: 100, along: vec![Var { id: 0, extent: 30 }] });
    let at = row.clone() * 64 + Index::var(1, 16) * 4;
    assert!(Mask::within(&at, 6400).is_always());
    assert_eq!((at.residue(4), at.div_mod(64).0), (Some(0), row.clone()));
    assert_eq!([at.stride(0), at.stride(1)], [None, Some(4)]);
    assert!(!at.is_scattered() && (row + Index::var(0, 30) * 100).is_scattered());

    let split = at.with(0, &(Index::var(2, 5) * 6 + Index::var(3, 6)));
    assert_eq!([0, 2, 3].map(|id| split.mentions(id)), [false, true, true]);
}

#[test]
fn a_residue_does_not_overflow_on_long_strides() {
    let wrapped = (Index::var(0, 100) * ((1 << 33) + 1)).div_mod(12).1;
    assert_eq!((wrapped * ((1 << 33) + 2)).residue(4), None);
}

#[test]
fn a_vector_below_a_diagonal_is_wanted_where_its_first_element_is() {
    let (row, column) = (Index::var(0, 128) * 8 + Index::var(1, 8), Index::var(2, 128) * 8);
    let below = |element| Mask::from(Condition::non_negative(row.clone() - (column.clone() + element)));
    assert_eq!((1..8).fold(below(0), |any, element| any.or(&below(element))), below(0));
}

#[test]
fn a_row_that_is_shifted_to_its_alignment_divides_evenly() {
    let (start, lane) = (Index::var(0, 100) * 577, Index::var(1, 73));
    let run = start.clone() - start.div_mod(8).1 + lane * 8;
    let (block, place) = (run.clone() + 5).div_mod(8);
    assert_eq!((&block, place.as_constant()), (&run.div_mod(8).0, Some(5)));
    assert_eq!(block.evaluate(&|var| [3, 2][var.id]), (3 * 577 / 8) + 2);
}

#[test]
fn so_does_one_whose_number_is_a_remainder() {
    let start = (Index::var(0, 9000).div_mod(788).1 * 4 + Index::var(1, 4)) * 197;
    let run = start.clone() - start.div_mod(8).1;
    assert_eq!((run.clone() + 5).div_mod(8), (run.div_mod(8).0, 5.into()));
}

#[test]
fn the_elements_of_a_shorter_aligned_run_have_one_quotient() {
    let start = Index::var(0, 100) * 49;
    let run = start.clone() - start.div_mod(4).1 + Index::var(1, 13) * 4;
    assert_eq!((run.clone() + 3).div_mod(8).0, run.div_mod(8).0);
}
