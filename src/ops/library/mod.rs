//! The operations, one file a group.

mod activation;
mod arithmetic;
mod bits;
mod division;
mod logic;
mod lookup;
mod loss;
mod normalisation;
mod pad;
mod pool;
mod program;
mod random;
mod rectifier;
mod reduction;
mod resample;
mod scan;
mod selection;
mod source;
mod special;
mod transcendental;
mod trigonometry;
mod view;
mod write;

use super::Operation;

pub(super) static GROUPS: &[(&str, &[Operation])] = &[
    ("Arithmetic", arithmetic::OPERATIONS),
    ("Division", division::OPERATIONS),
    ("Transcendental functions", transcendental::OPERATIONS),
    ("Trigonometry", trigonometry::OPERATIONS),
    ("Special functions", special::OPERATIONS),
    ("Logic", logic::OPERATIONS),
    ("Shifts and bits", bits::OPERATIONS),
    ("Piecewise linear activations", rectifier::OPERATIONS),
    ("Smooth activations", activation::OPERATIONS),
    ("Reductions", reduction::OPERATIONS),
    ("Scans", scan::OPERATIONS),
    ("Selection", selection::OPERATIONS),
    ("Normalisation", normalisation::OPERATIONS),
    ("Losses", loss::OPERATIONS),
    ("Windows", pool::OPERATIONS),
    ("Resizing", resample::OPERATIONS),
    ("Masks and sources", source::OPERATIONS),
    ("Random draws", random::OPERATIONS),
    ("Lookups", lookup::OPERATIONS),
    ("Writes by index", write::OPERATIONS),
    ("Views", view::OPERATIONS),
    ("Padding", pad::OPERATIONS),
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
    pub use super::activation::*;
    pub use super::arithmetic::*;
    pub use super::division::*;
    pub use super::logic::*;
    pub use super::lookup::*;
    pub use super::loss::*;
    pub use super::normalisation::*;
    pub use super::pad::*;
    pub use super::pool::*;
    pub use super::random::*;
    pub use super::rectifier::*;
    pub use super::reduction::*;
    pub use super::resample::*;
    pub use super::scan::*;
    pub use super::selection::*;
    pub use super::source::*;
    pub use super::view::*;
    pub use super::write::*;
}
