//! Which operations take the dtypes that are only moved and cast: the floats of one byte, u16, u32 and u64.

use hotfuse_ir::DType;

use super::Value;
use crate::Result;
use crate::error::ensure;
use crate::trace::Var;

const TAKERS: &str = "cast bitcast stochastic_round detach grad where masked_fill tril triu pad \
    zeros ones full zeros_like ones_like full_like gather take take_along_dim index_select embedding \
    scatter index_copy index_fill index_put \
    reshape permute transpose squeeze unsqueeze flatten unflatten flip narrow expand cat stack chunk split roll repeat \
    repeat_interleave";

/// Refuses such a tensor or dtype as an argument of any other operation.
pub(super) fn vet(operation: &str, argument: &Value) -> Result<()> {
    let items = if let Value::List(items) = argument { items } else { std::slice::from_ref(argument) };
    let dtypes = items.iter().filter_map(|item| match item {
        Value::Expr(expr) => expr.on_tape().ok().map(Var::dtype),
        Value::DType(dtype) => Some(dtype.to_ir()),
        _ => None,
    });
    dtypes.filter(|dtype| dtype.is_carried()).take(1).try_for_each(|dtype| {
        let is_taken = TAKERS.split(' ').any(|taker| taker == operation);
        ensure!(is_taken, DType, "{dtype} is only moved and cast: compute in {}", wider(dtype));
        Ok(())
    })
}

/// Refuses such a tensor beside one of another dtype.
pub(super) fn refuse_promotion(operands: &[Var]) -> Result<()> {
    let Some(carried) = operands.iter().find(|x| x.dtype().is_carried()) else { return Ok(()) };
    operands.iter().try_for_each(|x| {
        let is_alike = x.is_number() || x.dtype() == carried.dtype();
        ensure!(is_alike, DType, "{carried} and {x} have no common dtype; cast first");
        Ok(())
    })
}

fn wider(dtype: DType) -> DType {
    match dtype {
        DType::U16 => DType::I32,
        DType::U32 | DType::U64 => DType::I64,
        _ => DType::F32,
    }
}
