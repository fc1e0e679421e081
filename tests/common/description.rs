//! Tensors as the workload files describe them.

use hotfuse::DType;

/// The dtype and shape of a description such as `f32[32,64]`, which may end in `+`.
pub fn parse(text: &str) -> (DType, Vec<usize>) {
    let (dtype, shape) = text.trim_end_matches([']', '+']).split_once('[').unwrap();
    (DType::from_name(dtype).unwrap(), shape.split(',').map(|extent| extent.parse().unwrap()).collect())
}
