//! Single elements, to and from the bytes that hold them.

use hotfuse::DType;
use hotfuse_ir::Scalar;

/// Both enums are made from one table, so their variants are in one order.
fn ir_dtype(dtype: DType) -> hotfuse_ir::DType {
    hotfuse_ir::DType::OF_TENSORS[dtype as usize]
}

fn first(dtype: DType, bytes: &[u8]) -> Scalar {
    let bits = bytes[..dtype.bytes()].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    Scalar::from_bits(ir_dtype(dtype), bits)
}

/// The element that `bytes` starts with. Only an integer of 64 bits can be rounded.
pub fn read(dtype: DType, bytes: &[u8]) -> f64 {
    first(dtype, bytes).to_f64()
}

/// Stores `value` into the bytes of one element.
pub fn write(dtype: DType, value: f64, bytes: &mut [u8]) {
    let own = ir_dtype(dtype);
    let element = if dtype.is_float() { Scalar::float(own, value) } else { Scalar::int(own, value as i64) };
    bytes.copy_from_slice(&element.bits().to_le_bytes()[..dtype.bytes()]);
}

/// The element that `bytes` starts with, to about six digits if it is a float.
pub fn show(dtype: DType, bytes: &[u8]) -> String {
    let value = read(dtype, bytes);
    match dtype {
        DType::Bool => if value == 0.0 { "False" } else { "True" }.to_owned(),
        DType::I64 | DType::U64 => first(dtype, bytes).to_string(),
        _ if value.is_nan() => "nan".to_owned(),
        _ if dtype.is_float() => format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)),
        _ => value.to_string(),
    }
}
