//! The lists that a call fills, with an item for each input or output. Keeping them is much of a small call's time, and
//! most of that compiles away where the function's type bounds their lengths.

use std::ops::DerefMut;

use arrayvec::ArrayVec;

/// A list that stays on the stack for ordinary calls.
pub(crate) type Few<T> = smallvec::SmallVec<[T; 4]>;

/// What is known of a number of inputs or outputs.
pub(crate) trait Count {
    type List<T>: Default + DerefMut<Target = [T]>;

    fn push<T>(list: &mut Self::List<T>, item: T);
    fn drain<T>(list: &mut Self::List<T>) -> impl Iterator<Item = T>;
}

pub(crate) struct AtMost<const N: usize>;

impl<const N: usize> Count for AtMost<N> {
    type List<T> = ArrayVec<T, N>;

    #[inline(always)]
    fn push<T>(list: &mut Self::List<T>, item: T) {
        list.push(item);
    }

    #[inline(always)]
    fn drain<T>(list: &mut Self::List<T>) -> impl Iterator<Item = T> {
        list.drain(..)
    }
}

pub(crate) struct Unbounded;

impl Count for Unbounded {
    type List<T> = Few<T>;

    fn push<T>(list: &mut Self::List<T>, item: T) {
        list.push(item);
    }

    fn drain<T>(list: &mut Self::List<T>) -> impl Iterator<Item = T> {
        list.drain(..)
    }
}
