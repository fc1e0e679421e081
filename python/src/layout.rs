//! A [`Spec`] as Python passes it: a dtype's name, a shape and strides. A scalar has neither of those.

use hotfuse::{DType, Spec};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::{bail, raise};

pub type Layout = (String, Option<Vec<usize>>, Option<Vec<isize>>);

pub fn dtype_named(name: &str) -> PyResult<DType> {
    let Some(dtype) = DType::from_name(name) else { bail!("there is no dtype `{name}`") };
    Ok(dtype)
}

pub fn to_spec((dtype, shape, strides): &Layout) -> PyResult<Spec> {
    let dtype = dtype_named(dtype)?;
    let Some(shape) = shape else { return Ok(Spec::scalar(dtype)) };
    let dense = Spec::tensor(dtype, shape).map_err(raise)?;
    strides.as_ref().map_or(Ok(dense.clone()), |strides| dense.with_strides(strides).map_err(raise))
}

pub fn to_specs(layouts: &[Layout]) -> PyResult<Vec<Spec>> {
    layouts.iter().map(to_spec).collect()
}

/// Tuples throughout, so that Python can hash them.
pub fn from_specs<'py>(py: Python<'py>, specs: &[Spec]) -> PyResult<Bound<'py, PyTuple>> {
    let describe = |spec: &Spec| {
        let axes = [PyTuple::new(py, spec.shape())?, PyTuple::new(py, spec.strides())?];
        let [shape, strides] = axes.map(|numbers| (!spec.is_scalar()).then_some(numbers));
        Ok((spec.dtype().name(), shape, strides))
    };
    PyTuple::new(py, specs.iter().map(describe).collect::<PyResult<Vec<_>>>()?)
}
