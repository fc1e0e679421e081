//! Single elements, to and from the bytes that hold them.

use half::{bf16, f16};
use hotfuse::DType;

fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes[at])
}

/// The element that `bytes` starts with. Only an i64 can be rounded.
pub fn read(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::Bool => f64::from(bytes[0] != 0),
        DType::U8 => f64::from(bytes[0]),
        DType::I8 => f64::from(bytes[0].cast_signed()),
        DType::I32 => f64::from(i32::from_le_bytes(first(bytes))),
        DType::I64 => i64::from_le_bytes(first(bytes)) as f64,
        DType::F16 => f16::from_le_bytes(first(bytes)).to_f64(),
        DType::BF16 => bf16::from_le_bytes(first(bytes)).to_f64(),
        DType::F32 => f64::from(f32::from_le_bytes(first(bytes))),
        DType::F64 => f64::from_le_bytes(first(bytes)),
        _ => unreachable!("the CLI is built with the library, and knows each of its dtypes"),
    }
}

/// Stores `value` into the bytes of one element.
pub fn write(dtype: DType, value: f64, bytes: &mut [u8]) {
    match dtype {
        DType::F16 => bytes.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
        DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
        DType::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
        DType::F64 => bytes.copy_from_slice(&value.to_le_bytes()),
        _ => bytes.copy_from_slice(&(value as i64).to_le_bytes()[..dtype.bytes()]),
    }
}

/// The element that `bytes` starts with, to about six digits if it is a float.
pub fn show(dtype: DType, bytes: &[u8]) -> String {
    let value = read(dtype, bytes);
    match dtype {
        DType::Bool => if value == 0.0 { "False" } else { "True" }.to_owned(),
        DType::I64 => i64::from_le_bytes(first(bytes)).to_string(),
        _ if value.is_nan() => "nan".to_owned(),
        _ if dtype.is_float() => format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)),
        _ => value.to_string(),
    }
}
