//! Python's indexing, of tensors and of lists.

use hotfuse_ir::DType;

use super::Value;
use super::axes::broadcast_shape;
use super::ramps::Ramp;
use super::take::{Places, require_indices, slices_at, slices_beside, surrounded};
use crate::Result;
use crate::error::{bail, ensure};
use crate::trace::{Extent, Shape, Var, check_shape, tape};

impl Value {
    /// `self[indices]`, by integers, slices with positive steps, `None`, `...` and tensors of integers.
    pub fn index(self, indices: Vec<Value>) -> Result<Value> {
        match (self, &indices[..]) {
            (Self::Expr(x), _) if !x.on_tape()?.is_number() => {
                tape::begin_operation("index")?;
                index_tensor(x.on_tape()?, &indices).map(Self::from)
            }
            (Self::List(mut items), &[Self::Int(index)]) => {
                Ok(items.swap_remove(position(index, items.len() as u64)? as usize))
            }
            (Self::List(items), &[Self::Slice { start, stop, step }]) => {
                let (start, step, len) = resolve(start, stop, step, items.len() as u64)?;
                Ok(Self::list(
                    items.into_iter().skip(start as usize).step_by(step as usize).take(len as usize),
                ))
            }
            (Self::List(_), _) => bail!(Argument, "a list takes one constant integer or slice as its index"),
            (other, _) => bail!(Argument, "{} cannot be indexed", other.describe()),
        }
    }
}

fn index_tensor(x: Var, indices: &[Value]) -> Result<Var> {
    let shape = x.shape();
    let named = indices.iter().filter(|index| !matches!(index, Value::None | Value::Ellipsis)).count();
    let ellipses = indices.iter().filter(|index| matches!(index, Value::Ellipsis)).count();
    ensure!(named <= shape.len(), Shape, "{named} indices are too many for {x}");
    ensure!(ellipses <= 1, Argument, "an index can have only one `...`");
    let (mut view, mut axis, mut result) = (x, 0, Shape::new());
    // The tensors among the indices, each with its axis of `result`.
    let mut tensors = Vec::new();
    for index in indices {
        match *index {
            Value::Expr(expr) if expr.on_tape()?.dtype().is_int() && expr.on_tape()?.dtype() != DType::U8 => {
                tensors.push((result.len(), expr.on_tape()?));
                result.push(shape[axis]);
                axis += 1;
            }
            Value::None => result.push(Extent::ONE),
            Value::Ellipsis => {
                let skipped = shape.len() - named;
                result.extend_from_slice(&shape[axis..axis + skipped]);
                axis += skipped;
            }
            Value::Int(index) => {
                let at = position(index, shape[axis].exact())
                    .map_err(|e| e.about(format_args!("axis {axis} of {x}")))?;
                view = view.slice(axis, at, 1, 1);
                axis += 1;
            }
            Value::Slice { start: None | Some(0), stop: None, step: None | Some(1) } => {
                result.push(shape[axis]);
                axis += 1;
            }
            Value::Slice { start, stop, step } => {
                let (start, step, len) = resolve(start, stop, step, shape[axis].exact())?;
                // With no step for `:`, each `x[:, t]` is a piece of `x` itself, and their gradients can be joined.
                if shape[axis] > len {
                    view = view.slice(axis, start, step, len);
                }
                result.push(len.into());
                axis += 1;
            }
            Value::Expr(expr) if expr.on_tape()?.dtype().is_float() => {
                bail!(DType, "indices must be i32 or i64, not {index}")
            }
            Value::Expr(_) | Value::Bool(_) => {
                bail!(
                    Unsupported,
                    "the mask {index} is not supported as an index, since it sets the shape: use `where`"
                )
            }
            Value::List(_) => {
                bail!(Unsupported, "a list is not supported as an index: use a tensor, or `stack`")
            }
            _ => {
                let found = index.describe();
                bail!(Argument, "an index is an integer, a slice, None, `...` or a tensor, not {found}")
            }
        }
    }
    result.extend_from_slice(&shape[axis..]);
    check_shape(&result)?;
    // As in PyTorch, one with no axes goes first, as an integer does, and does not count among the others.
    let mut view = view.reshape(&result);
    while let Some(number) = tensors.iter().position(|(_, index)| index.rank() == 0) {
        view = by_tensors(view, &[tensors.remove(number)])?;
        tensors[number..].iter_mut().for_each(|(axis, _)| *axis -= 1);
    }
    if tensors.is_empty() { Ok(view) } else { by_tensors(view, &tensors) }
}

/// Indexes some axes by tensors, which are broadcast. Their axes stand in for those if those are neighbours, and
/// otherwise come first.
fn by_tensors(x: Var, tensors: &[(usize, Var)]) -> Result<Var> {
    let (axes, indices): (Vec<usize>, Vec<Var>) = tensors.iter().copied().unzip();
    let (shape, common) = (x.shape(), broadcast_shape(&indices)?);
    tensors
        .iter()
        .try_for_each(|&(axis, index)| require_indices(index.broadcast(&common), x, shape[axis]))?;
    let first = if axes[axes.len() - 1] - axes[0] < axes.len() { axes[0] } else { 0 };
    let mut ramps = Ramp::among(tensors.iter().map(|&(axis, index)| (index.broadcast(&common), shape[axis])));
    if ramps.iter().all(Option::is_some) {
        ramps[0] = None;
    }
    // The axes of ramps go first, in the order of those that they count along. The others are merged into one.
    let mut sorted: Vec<_> = tensors.iter().copied().zip(ramps).collect();
    sorted.sort_by_key(|(_, ramp)| ramp.map_or(usize::MAX, |ramp| ramp.along));
    let (mut x, mut own, mut data) = (x, surrounded(common.len() + 1, &[], 0), None::<Places>);
    for &((axis, index), ramp) in &sorted {
        if let Some(ramp) = ramp {
            (x, own[ramp.along]) = (ramp.slices(x, axis), common[ramp.along]);
        } else {
            let inner = Places::from_either_end(index, shape[axis]);
            data = Some(data.map_or(inner, |outer| outer.then(inner, shape[axis])));
            own[common.len()] = own[common.len()] * shape[axis];
        }
    }
    let mut order: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let mut lined_up: Shape = order.iter().map(|&axis| shape[axis]).collect();
    order.splice(first..first, sorted.iter().map(|((axis, _), _)| *axis));
    let (x, places) = (x.permute(&order), data.expect("one index is no ramp"));
    let taken = if tensors.len() == 1 {
        slices_at(x, first, places)
    } else {
        lined_up.insert_many(first, own);
        let padded = |at: Var| at.reshape(&surrounded(common.len() - at.rank(), &at.shape(), 0));
        let taken = slices_beside(x.reshape(&lined_up), first + common.len(), places.map(padded));
        // A ramp may have been stretched along axes that no other index has.
        let mut full = taken.shape();
        full[first..first + common.len()].copy_from_slice(&common);
        taken.broadcast(&full)
    };
    check_shape(&taken.shape())?;
    taken.declare_result();
    Ok(taken)
}

fn position(index: i64, extent: u64) -> Result<u64> {
    let extent = extent as i64;
    ensure!(
        (-extent..extent).contains(&index),
        Shape,
        "index {index} is out of range for a length of {extent}"
    );
    Ok(index.rem_euclid(extent) as u64)
}

/// A slice's first position, step and length.
fn resolve(start: Option<i64>, stop: Option<i64>, step: Option<i64>, extent: u64) -> Result<(u64, u64, u64)> {
    let step = step.unwrap_or(1);
    ensure!(step > 0, Argument, "a slice's step must be positive, not {step}; `flip` reverses an axis");
    let clamp = |bound: i64| match bound {
        ..0 => extent.saturating_sub(bound.unsigned_abs()),
        _ => extent.min(bound as u64),
    };
    let (start, stop) = (start.map_or(0, clamp), stop.map_or(extent, clamp));
    Ok((start, step as u64, stop.saturating_sub(start).div_ceil(step as u64)))
}
