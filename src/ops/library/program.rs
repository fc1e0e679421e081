//! The operations that are ours and not PyTorch's: `cast`, `detach` and `grad`.

use crate::error::ensure;
use crate::ops::Value;
use crate::ops::argument::{Kind, Operand};
use crate::trace::{Var, gradients};
use crate::{Expr, Result};

operations! {
    /// Converts to `dtype`. A float saturates as an integer, and NaN gives 0.
    pub fn cast(input: Operand, dtype: DType) -> Expr {
        input.cast(dtype).alias()
    }

    /// The same value, through which no gradient flows.
    pub fn detach(input: Operand) -> Expr {
        if input.is_number() { input.detach().into_number() } else { input.detach() }
    }

    /// The gradient by each source, given each output's gradient `seed`, which a single value may omit.
    fn differentiate as "grad"(outputs: Untyped, sources: Untyped)[seed: Untyped] -> Vec<Expr> {
        let is_list = matches!(sources, Value::List(_));
        let outputs = floats(outputs, "outputs")?;
        let seeds = seed.map_or_else(|| vec![Value::None; outputs.len()], items);
        ensure!(seeds.len() == outputs.len(), Argument, "{} outputs have {} seeds", outputs.len(), seeds.len());
        let seeded: Vec<_> =
            outputs.into_iter().zip(seeds).map(|(y, seed)| Ok((y, seed_for(y, seed)?))).collect::<Result<_>>()?;
        let results = gradients(&seeded, &floats(sources, "sources")?)?;
        if is_list { Value::from(results) } else { results[0].into() }
    }
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::List(items) => items,
        single => vec![single],
    }
}

fn floats(value: Value, role: &str) -> Result<Vec<Var>> {
    let float = |item| {
        let x = Operand::parse(item)?;
        ensure!(x.dtype().is_float(), DType, "only floating-point values have gradients, not {x}");
        Ok(x)
    };
    let items = items(value);
    crate::trace::tape::count_listed(items.len())?;
    items.into_iter().map(float).collect::<Result<_>>().map_err(|error| error.about(format_args!("`{role}`")))
}

fn seed_for(y: Var, seed: Value) -> Result<Var> {
    if matches!(seed, Value::None) {
        ensure!(y.count() == 1, Shape, "{y} is not a single value, so it needs a seed of its shape");
        return Ok(y.full_like(1.0));
    }
    let seed = Operand::parse(seed).map_err(|error| error.about("`seed`"))?;
    ensure!(
        seed.is_number() || seed.shape() == y.shape(),
        Shape,
        "the seed {seed} must have the shape of {y}"
    );
    Ok(seed.cast(y.dtype()).broadcast(&y.shape()))
}
