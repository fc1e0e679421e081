//! Comparisons of values and of gradients.

use std::sync::LazyLock;

pub use candle_core::{DType, Device, Result, Tensor, Var};
pub use hotfuse_candle::hotfuse::{self, Expr};
pub use hotfuse_candle::{DynFunction, Input, fuse};

use crate::setting;

pub static DEVICE: LazyLock<Device> = LazyLock::new(|| setting::device().unwrap());

pub fn random(shape: &[usize], seed: u64) -> Tensor {
    setting::uniform(shape, seed, &DEVICE).unwrap()
}

pub fn variable(shape: &[usize], seed: u64) -> Tensor {
    Var::from_tensor(&random(shape, seed)).unwrap().into_inner()
}

pub fn floats(x: &Tensor) -> Vec<f64> {
    x.to_device(&Device::Cpu).and_then(|x| x.flatten_all()?.to_dtype(DType::F64)?.to_vec1()).unwrap()
}

/// The error that is allowed is a share of the greatest value. In a half type that is two roundings.
#[track_caller]
pub fn assert_close(ours: &Tensor, theirs: &Tensor) {
    let share = match ours.dtype() {
        DType::BF16 => 2.0_f64.powi(-7),
        DType::F16 => 2.0_f64.powi(-10),
        DType::F64 => 1e-12,
        _ => 1e-5,
    };
    assert_eq!(ours.dims(), theirs.dims());
    let (ours, theirs) = (floats(ours), floats(theirs));
    let bound = share * theirs.iter().fold(0.0, |greatest: f64, value| greatest.max(value.abs()));
    for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        assert!((ours - theirs).abs() <= bound, "element {at} is {ours}, and not {theirs}");
    }
}

/// A sum of the outputs, with a weight for each element that every dtype holds exactly.
pub fn weighted_sum(outputs: &[Tensor]) -> Result<Tensor> {
    let term = |(seed, y): (usize, &Tensor)| {
        let weights = (random(y.dims(), 100 + seed as u64) * 8.0)?.ceil()?.affine(0.125, 0.0625)?;
        (y * weights.to_dtype(y.dtype())?)?.to_dtype(DType::F64)?.sum_all()
    };
    outputs.iter().enumerate().map(term).reduce(|sum, term| sum? + term?).unwrap()
}

/// Compares outputs, and their gradients by the variables that each side came from.
#[track_caller]
pub fn assert_agree_by(ours: &[Tensor], our_vars: &[Tensor], theirs: &[Tensor], their_vars: &[Tensor]) {
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!(ours.is_contiguous());
        assert_close(ours, theirs);
    }
    let [ours, theirs] = [ours, theirs].map(|outputs| weighted_sum(outputs).unwrap().backward().unwrap());
    for (our_var, their_var) in our_vars.iter().zip(their_vars) {
        assert_close(ours.get(our_var).unwrap(), theirs.get(their_var).unwrap());
    }
}

#[track_caller]
pub fn assert_agree(ours: &[Tensor], theirs: &[Tensor], vars: &[Tensor]) {
    assert_agree_by(ours, vars, theirs, vars);
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

pub fn inputs(tensors: &[Tensor]) -> Vec<&dyn Input> {
    tensors.iter().map(|tensor| tensor as _).collect()
}
