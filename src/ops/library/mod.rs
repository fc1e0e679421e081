//! The operations, one file a group.

mod arithmetic;
mod division;
mod logic;
mod program;
mod reduction;
mod view;

use super::Operation;

pub(super) static GROUPS: &[(&str, &[Operation])] = &[
    ("Arithmetic", arithmetic::OPERATIONS),
    ("Division", division::OPERATIONS),
    ("Logic", logic::OPERATIONS),
    ("Reductions", reduction::OPERATIONS),
    ("Views", view::OPERATIONS),
    ("Casts and gradients", program::OPERATIONS),
];

/// The optional arguments of [`Expr`](crate::Expr)'s methods, one struct a method.
///
/// A method also takes `()` for the defaults, the first option alone, or the first two as a pair:
///
/// ```
/// # use hotfuse::{Expr, options};
/// # fn sums(x: Expr) -> [Expr; 4] { [
/// x.sum(()),
/// x.sum(-1),
/// x.sum(([0, 1], true)),
/// x.sum(options::Sum::new().dim(0).dtype(hotfuse::DType::F64)),
/// # ] }
/// ```
pub mod options {
    pub use super::arithmetic::*;
    pub use super::division::*;
    pub use super::logic::*;
    pub use super::reduction::*;
    pub use super::view::*;
}
