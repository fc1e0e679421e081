//! Has a kernel that only transposes f16 values move them as bf16 ones, whose bits a vector's lanes hold as they are.

use hotfuse_ir::DType;
use hotfuse_ir::kernel::{Kernel, Value};

pub(super) fn as_bf16(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let inner = kernel.shared().iter().next_back()?;
    let only_moves =
        kernel.values.iter().all(|it| it.dtype == DType::F16 && matches!(it.value, Value::Load(_)));
    if !only_moves || kernel.accesses().all(|access| access.at.coefficient(inner).abs() <= 1) {
        return None;
    }
    let mut kernel = kernel.clone();
    kernel.values.iter_mut().for_each(|value| value.dtype = DType::BF16);
    kernel.buffers.iter_mut().for_each(|buffer| buffer.dtype = DType::BF16);
    Some(vec![kernel])
}
