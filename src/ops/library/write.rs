//! Operations that write at positions which are data.

use hotfuse_ir::DType;

use super::lookup::{flat, require_long, with_an_axis};
use crate::error::{bail, ensure};
use crate::ops::argument::{Combining, ScatterMode};
use crate::ops::axes::{axis, broadcast_shape};
use crate::ops::promote::{fitted, promote, refuse_bool};
use crate::ops::put::Targets;
use crate::ops::ramps::{Ramp, are_distinct};
use crate::ops::take::{Places, require_indices, surrounded, unexpanded};
use crate::trace::{Shape, Var};
use crate::{Expr, Result};

operations! {
    /// `input`, with each element of `src` at the same position, but with that of `index` as its coordinate along `dim`.
    /// `src` may be a number. Of those that collide, the last stays.
    pub fn scatter(input: Expr, dim: Int, index: Expr, src: Operand) Scatter[; reduce: ScatterMode] -> Expr {
        let src = if src.is_number() { filled(src, input)?.broadcast(&index.shape()) } else { src };
        let how = reduce.map(|mode| if mode == ScatterMode::Add { Combining::Sum } else { Combining::Prod });
        by_elements(input, dim, index, src, Write::from(how))?
    }

    /// As `scatter`, but the elements are added to what is there.
    pub fn scatter_add(input: Expr, dim: Int, index: Expr, src: Expr) -> Expr {
        by_elements(input, dim, index, src, Some(Combining::Sum).into())?
    }

    /// As `scatter`, but those that go to one place give their `'sum'`, `'prod'`, `'mean'`, `'amax'` or `'amin'`.
    pub fn scatter_reduce(input: Expr, dim: Int, index: Expr, src: Expr, reduce: Combining) ScatterReduce[
        ; include_self: Flag = true
    ] -> Expr {
        by_elements(input, dim, index, src, Write::Combine(reduce, include_self))?
    }

    /// `input`, with `alpha` times the slices of `source` added to those along `dim` that the vector `index` names.
    pub fn index_add(input: Expr, dim: Int, index: Expr, source: Expr) IndexAdd[; alpha: Number = 1] -> Expr {
        let (dtype, common) = (source.dtype(), promote(&[source])?);
        let scaled = match dtype {
            DType::Bool => source & alpha.cast(dtype),
            _ => common.finish(source.wide() * fitted(alpha, dtype)?.cast(dtype).wide()),
        };
        by_slices(input, dim, index, scaled, Some(Combining::Sum).into())?
    }

    /// As `index_add`, but the slices are combined as in `scatter_reduce`, by anything but `'sum'`.
    pub fn index_reduce(input: Expr, dim: Int, index: Expr, source: Expr, reduce: Combining) IndexReduce[
        ; include_self: Flag = true
    ] -> Expr {
        ensure!(reduce != Combining::Sum, Argument, "`reduce` cannot be 'sum': use `index_add`");
        refuse_bool(input.dtype())?;
        by_slices(input, dim, index, source, Write::Combine(reduce, include_self))?
    }

    /// As `index_add`, but the slices replace what is there. Of those that collide, the last stays.
    pub fn index_copy(input: Expr, dim: Int, index: Expr, source: Expr) -> Expr {
        require_long(index)?;
        // Unlike its kin, it takes a 0-d tensor for a vector beside any other.
        let source = if input.rank().max(source.rank()) == 1 { source.reshape(&surrounded(0, &[source.count()], 0)) } else { source };
        by_slices(with_an_axis(input), dim, index, with_an_axis(source), Write::Replace)?.reshape(&input.shape())
    }

    /// `input`, with `value` in the slices along `dim` that the vector `index` names. A negative index counts from the end.
    pub fn index_fill(input: Expr, dim: Int, index: Expr, value: Number) -> Expr {
        require_long(index)?;
        ensure!(index.rank() <= 1, Shape, "`index` must be a vector, and is {index}");
        let mut indices = vec![None; axis(dim, input.rank())?];
        indices.push(Some(flat(index)));
        by_tensors(with_an_axis(input), &indices, filled(value, input)?, Write::Replace)?.reshape(&input.shape())
    }

    /// `input` after `input[indices] = values`, or with `accumulate`, with all of them added. Among the indices, `None` is
    /// a whole axis. A mask's elements all take the same values.
    pub fn index_put(input: Expr, indices: Indices, values: Operand) IndexPut[accumulate: Flag = false] -> Expr {
        let values = if values.is_number() { filled(values, input)? } else { values };
        by_tensors(input, &indices, values, accumulate.then_some(Combining::Sum).into())?
    }
}

#[derive(Clone, Copy)]
enum Write {
    Replace,
    /// With whether what is there takes part.
    Combine(Combining, bool),
}

impl From<Option<Combining>> for Write {
    fn from(how: Option<Combining>) -> Self {
        how.map_or(Self::Replace, |how| Self::Combine(how, true))
    }
}

impl Write {
    /// If the places are `distinct`, no two values of a line go to one.
    fn apply(self, input: Var, places: &[(usize, Places)], distinct: bool, values: Var) -> Result<Var> {
        if input.is_empty() || values.is_empty() {
            return Ok(input);
        }
        let targets = Targets::new(input, places, distinct);
        let result = match self {
            Self::Replace => targets.replace(input, values),
            Self::Combine(how, includes_self) => {
                ensure!(
                    !input.dtype().is_carried(),
                    DType,
                    "{input} is only moved and cast, so it can only be replaced"
                );
                ensure!(
                    how != Combining::Mean || input.dtype() != DType::Bool,
                    DType,
                    "{input} has no mean; cast first"
                );
                targets.combine(input, values, how, includes_self)?
            }
        };
        Ok(result.ordered_like(input))
    }
}

fn filled(value: Var, input: Var) -> Result<Var> {
    Ok(fitted(value, input.dtype())?.cast(input.dtype()))
}

fn require_alike(input: Var, values: Var) -> Result<()> {
    ensure!(input.dtype() == values.dtype(), DType, "{input} and {values} must have one dtype");
    Ok(())
}

fn by_elements(input: Var, dim: i64, index: Var, src: Var, write: Write) -> Result<Var> {
    let axis = axis(dim, input.rank())?;
    require_alike(input, src)?;
    // PyTorch looks at nothing else of an empty index.
    if index.is_empty() {
        return Ok(input);
    }
    let [tensor, indices, mut values] = [input, index, src].map(with_an_axis);
    let (shape, wanted) = (tensor.shape(), indices.shape());
    let has_rank = wanted.len() == shape.len() && wanted.len() == values.rank();
    ensure!(has_rank, Shape, "{input}, {index} and {src} must have as many axes");
    let fits = (0..shape.len()).all(|other| {
        wanted[other] <= values.shape()[other] && (other == axis || wanted[other] <= shape[other])
    });
    ensure!(fits, Shape, "{index} must be no larger than {src}, nor than {input} except along axis {axis}");
    require_indices(index, input, shape[axis])?;

    let mut places = Places::from_start(unexpanded(indices, axis), shape[axis]);
    for other in 0..shape.len() {
        if values.shape()[other] != wanted[other] {
            values = values.slice(other, 0, 1, wanted[other].exact());
        }
        // The lines that the index lacks get values that go nowhere.
        if other != axis && wanted[other] != shape[other] {
            let padded = |x: Var| {
                let mut full = x.shape();
                full[other] = wanted[other];
                x.broadcast(&full).pad(other, 0, shape[other].exact() - wanted[other].exact(), 0)
            };
            (places, values) = (places.map(padded), padded(values));
        }
    }
    let distinct = are_distinct(indices, axis, shape[axis]);
    Ok(write.apply(tensor, &[(axis, places)], distinct, values)?.reshape(&input.shape()))
}

fn by_slices(input: Var, dim: i64, index: Var, source: Var, write: Write) -> Result<Var> {
    let (axis, [tensor, values]) = (axis(dim, input.rank())?, [input, source].map(with_an_axis));
    ensure!(index.rank() <= 1, Shape, "`index` must be a vector, and is {index}");
    require_alike(input, source)?;
    let (extent, mut wanted) = (tensor.shape()[axis], tensor.shape());
    wanted[axis] = index.count();
    let fits = values.shape() == wanted && input.rank() == source.rank();
    ensure!(
        fits,
        Shape,
        "{source} must have the shape of {input}, but along axis {axis} the length of {index}"
    );
    require_indices(index, input, extent)?;
    let index = index.reshape(&surrounded(axis, &[index.count()], tensor.rank() - axis - 1));
    let (places, distinct) = (Places::from_start(index, extent), are_distinct(index, axis, extent));
    Ok(write.apply(tensor, &[(axis, places)], distinct, values)?.reshape(&input.shape()))
}

fn by_tensors(input: Var, indices: &[Option<Var>], values: Var, write: Write) -> Result<Var> {
    require_alike(input, values)?;
    let given = indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?)));
    let (axes, tensors): (Vec<usize>, Vec<Var>) = given.unzip();
    ensure!(!axes.is_empty(), Argument, "`indices` must have a tensor");
    if tensors.iter().any(|index| index.dtype() == DType::Bool) {
        return by_mask(input, axes[0], &tensors, values, write);
    }
    ensure!(indices.len() <= input.rank(), Shape, "{} indices are too many for {input}", indices.len());
    let (shape, common, first) = (input.shape(), broadcast_shape(&tensors)?, axes[0]);
    axes.iter()
        .zip(&tensors)
        .try_for_each(|(&axis, index)| require_indices(index.broadcast(&common), input, shape[axis]))?;

    // The values have the shape that `input[indices]` would.
    let start = if axes[axes.len() - 1] - first < axes.len() { first } else { 0 };
    let mut read: Shape =
        (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    read.insert_many(start, common.iter().copied());
    let given = values.shape();
    let (extra, own) = given.split_at(given.len().saturating_sub(read.len()));
    let fits = extra.iter().all(|&it| it == 1)
        && own.iter().rev().zip(read.iter().rev()).all(|(&own, &read)| own == 1 || own == read);
    ensure!(fits, Shape, "{values} cannot be broadcast to the {read:?} that the indices name");
    let values = values.reshape(own).broadcast(&read);

    // An axis that a ramp covers has a line for each position. Each line takes all that the other axes of the indices hold.
    let ramps =
        Ramp::among(axes.iter().zip(&tensors).map(|(&axis, index)| (index.broadcast(&common), shape[axis])));
    let covering = axes
        .iter()
        .zip(ramps)
        .filter_map(|(&axis, ramp)| Some((axis, ramp.filter(|it| it.covers(shape[axis]))?.along)));
    let lines: Vec<(usize, usize)> = covering.take(axes.len() - 1).collect();
    let named: Vec<_> =
        axes.iter().copied().zip(tensors).filter(|(axis, _)| lines.iter().all(|it| it.0 != *axis)).collect();
    let within: Vec<usize> =
        (0..common.len()).filter(|along| lines.iter().all(|it| it.1 != *along)).collect();
    // For each axis of the input, the axes of the indices that lie along it.
    let held = |axis: usize| match lines.iter().find(|it| it.0 == axis) {
        Some(&(_, along)) => vec![along],
        None if axis == named[0].0 => within.clone(),
        None => Vec::new(),
    };
    let mut others = (0..read.len()).filter(|axis| !(start..start + common.len()).contains(axis));
    let of_values = (0..shape.len()).map(|axis| match axes.contains(&axis) {
        true => held(axis).iter().map(|along| start + along).collect(),
        false => Vec::from_iter(others.next()),
    });
    let (values, of_indices) =
        (regrouped(values, &Vec::from_iter(of_values)), Vec::from_iter((0..shape.len()).map(held)));
    let indices = named.iter().map(|&(axis, index)| {
        let mut full = surrounded(common.len() - index.rank(), &index.shape(), 0);
        within.iter().for_each(|&along| full[along] = common[along]);
        (axis, regrouped(index.broadcast(&full), &of_indices))
    });
    let indices: Vec<_> = indices.collect();
    let distinct = indices.iter().any(|&(axis, index)| are_distinct(index, named[0].0, shape[axis]));
    let places = indices.iter().map(|&(axis, index)| (axis, Places::from_either_end(index, shape[axis])));
    write.apply(input, &places.collect::<Vec<_>>(), distinct, values)
}

/// A tensor with one axis for each group of its own.
fn regrouped(x: Var, groups: &[Vec<usize>]) -> Var {
    let shape = x.shape();
    let extents = groups.iter().map(|group| group.iter().map(|&axis| shape[axis]).product());
    x.permute(&groups.concat()).reshape(&extents.collect::<Shape>())
}

fn by_mask(input: Var, axis: usize, masks: &[Var], values: Var, write: Write) -> Result<Var> {
    let &[mask] = masks else {
        bail!(Unsupported, "a mask beside another index is not supported: use `where`")
    };
    let (shape, end) = (input.shape(), axis + mask.rank());
    let fits = shape.get(axis..end) == Some(&mask.shape());
    ensure!(fits, Shape, "{mask} must have the shape of {input} from axis {axis} on");
    // The values have the shape of `input[mask]`, with extent 1 along the axis whose extent is data.
    let mut own =
        surrounded((shape.len() + 1 - mask.rank()).saturating_sub(values.rank()), &values.shape(), 0);
    let is_shared = own.len() + mask.rank() == shape.len() + 1 && own[axis] == 1;
    ensure!(is_shared, Unsupported, "a value for each element of a mask is not supported: use `where`");
    own.remove(axis);
    own.insert_many(axis, surrounded(mask.rank(), &[], 0));
    let fits = own.iter().zip(&shape).all(|(&own, &whole)| own == 1 || own == whole);
    ensure!(fits, Shape, "{values} cannot be broadcast to what {mask} names in {input}");
    let (mask, value) =
        (mask.reshape(&surrounded(axis, &mask.shape(), shape.len() - end)), values.reshape(&own));
    let written = match (write, input.dtype()) {
        (Write::Replace, _) => value,
        (_, DType::Bool) => input | value,
        _ => promote(&[input])?.numeric()?.finish(input.wide() + value.wide()),
    };
    Ok(written.when(mask, input))
}
