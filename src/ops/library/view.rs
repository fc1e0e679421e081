//! Operations that only move elements. None of them copies: they become index arithmetic.

use crate::error::{bail, ensure};
use crate::limits::MAX_PIECES;
use crate::ops::Value;
use crate::ops::argument::{Argument, Ints, Kind};
use crate::ops::axes::{self, axis, existing_axis};
use crate::ops::carried::refuse_promotion;
use crate::ops::promote::join;
use crate::ops::take::surrounded;
use crate::trace::{Extent, Shape, Var, check_shape};
use crate::{Expr, Result};

operations! {
    /// The same elements in row-major order, with another shape. One extent may be -1.
    pub fn reshape(input: Expr, shape: Ints) -> Expr {
        input.reshape(&inferred_shape(input.count(), shape, || input.to_string())?)
    }

    /// The axes in the order of `dims`.
    pub fn permute(input: Expr, dims: Ints) -> Expr {
        ensure!(dims.len() == input.rank(), Shape, "{dims:?} must name each axis of {input}");
        input.permute(&axes::axes(&dims, input.rank())?)
    }

    /// Swaps two axes.
    pub fn transpose(input: Expr, dim0: Int, dim1: Int) -> Expr {
        let (a, b) = (axis(dim0, input.rank())?, axis(dim1, input.rank())?);
        let swapped = |axis| if axis == a { b } else if axis == b { a } else { axis };
        input.permute(&(0..input.rank()).map(swapped).collect::<Vec<_>>())
    }

    /// Drops the axes of extent 1, or those of them in `dim`.
    pub fn squeeze(input: Expr) Squeeze[dim: Ints] -> Expr {
        let named = dim.map(|dims| axes::axes(&dims, input.rank())).transpose()?;
        let dropped = |axis| named.as_ref().is_none_or(|named| named.contains(&axis));
        let kept = input.shape().into_iter().enumerate().filter(|&(axis, extent)| extent != 1 || !dropped(axis));
        input.reshape(&kept.map(|(_, extent)| extent).collect::<Shape>())
    }

    /// Adds an axis of extent 1 at `dim`.
    pub fn unsqueeze(input: Expr, dim: Int) -> Expr {
        input.with_axis(axis(dim, input.rank() + 1)?)
    }

    /// Merges the axes from `start_dim` to `end_dim`.
    pub fn flatten(input: Expr) Flatten[start_dim: Int = 0, end_dim: Int = -1] -> Expr {
        let (first, last) = (axis(start_dim, input.rank())?, axis(end_dim, input.rank())?);
        ensure!(first <= last, Shape, "`start_dim` {start_dim} comes after `end_dim` {end_dim}");
        let mut shape = input.shape();
        let merged = shape.drain(first..input.rank().min(last + 1)).product();
        shape.insert(first, merged);
        input.reshape(&shape)
    }

    /// Splits the axis `dim` into axes of these `sizes`, of which one may be -1.
    pub fn unflatten(input: Expr, dim: Int, sizes: Ints) -> Expr {
        let (axis, mut shape) = (existing_axis(dim, input.rank())?, input.shape());
        ensure!(!sizes.is_empty(), Argument, "`sizes` must not be empty");
        let parts = inferred_shape(shape.remove(axis), sizes, || format!("axis {axis} of {input}"))?;
        shape.insert_many(axis, parts);
        check_shape(&shape)?;
        input.reshape(&shape)
    }

    /// Reverses the order along each of `dims`.
    pub fn flip(input: Expr, dims: Ints) -> Expr {
        axes::axes(&dims, input.rank())?.into_iter().fold(input, Var::flip)
    }

    /// `length` positions along `dim`, from `start` on.
    pub fn narrow(input: Expr, dim: Int, start: Int, length: Int) -> Expr {
        let axis = existing_axis(dim, input.rank())?;
        let extent = input.shape()[axis].exact() as i64;
        let first = if start < 0 { start + extent } else { start };
        ensure!(
            (0..=extent).contains(&first) && (0..=extent - first).contains(&length),
            Shape,
            "{length} positions from {start} do not lie within axis {axis} of {input}"
        );
        input.slice(axis, first as u64, 1, length as u64)
    }

    /// Stretches axes of extent 1, and adds axes in front. An extent of -1 keeps its axis as it is.
    pub fn expand(input: Expr, size: Ints) -> Expr {
        ensure!(size.len() >= input.rank(), Shape, "{size:?} has fewer axes than {input}");
        let (shape, added) = (input.shape(), size.len() - input.rank());
        for (&wanted, &extent) in size[added..].iter().zip(&shape) {
            let fits = wanted == -1 || extent == 1 || extent == wanted as u64;
            ensure!(fits, Shape, "{input} cannot be expanded to {size:?}");
        }
        let is_kept = |axis: usize| axis >= added && size[axis] == -1;
        let given: Vec<_> = (0..size.len()).map(|axis| if is_kept(axis) { 1 } else { size[axis] }).collect();
        let mut target = axes::shape(&given)?;
        (0..size.len()).filter(|&axis| is_kept(axis)).for_each(|axis| target[axis] = shape[axis - added]);
        check_shape(&target)?;
        input.broadcast(&target)
    }

    /// Joins tensors along an axis that they have.
    pub fn cat(tensors: Exprs) Cat[dim: Int = 0] -> Expr {
        let mut parts = promoted(tensors)?;
        let first = parts[0];
        // PyTorch passes over a tensor of shape [0], whatever the rank of the others.
        parts.retain(|part| part.shape()[..] != [0]);
        if parts.is_empty() { first } else { concat(&parts, existing_axis(dim, parts[0].rank())?)? }
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(tensors: Exprs) Stack[dim: Int = 0] -> Expr {
        let first = tensors[0];
        if let Some(other) = tensors.iter().find(|other| other.shape() != first.shape()) {
            bail!(Shape, "{first} and {other} must have one shape");
        }
        let axis = axis(dim, first.rank() + 1)?;
        concat(&promoted(tensors)?.into_iter().map(|part| part.with_axis(axis)).collect::<Vec<_>>(), axis)?
    }

    /// At most `chunks` pieces of one length, apart from the last.
    pub fn chunk(input: Expr, chunks: Int) Chunk[dim: Int = 0] -> Vec<Expr> {
        let axis = existing_axis(dim, input.rank())?;
        ensure!(chunks > 0, Argument, "`chunks` must be positive, not {chunks}");
        let extent = input.shape()[axis].exact();
        let len = extent.div_ceil(chunks as u64);
        even_pieces(input, axis, len, if extent == 0 { chunks as u64 } else { extent.div_ceil(len) })?
    }

    /// Pieces of one length, apart from the last, or of each length in a list.
    fn any_split as "split"(tensor: Expr, split_size_or_sections: Untyped)[dim: Int = 0] -> Vec<Expr> {
        let axis = existing_axis(dim, tensor.rank())?;
        let extent = tensor.shape()[axis].exact();
        if let Value::Int(len) = split_size_or_sections {
            ensure!(len > 0 || (len == 0 && extent == 0), Argument, "the length must be positive, not {len}");
            even_pieces(tensor, axis, len as u64, extent.div_ceil(len.max(1) as u64).max(1))?
        } else {
            let lens = Ints::parse(split_size_or_sections)?;
            require_few_pieces(lens.len() as u64)?;
            let total = lens.iter().try_fold(0_u64, |total, &len| total.checked_add(len.try_into().ok()?));
            ensure!(total == Some(extent), Shape, "the lengths {lens:?} do not add up to axis {axis} of {tensor}");
            tensor.split(axis, &lens.iter().map(|&len| len as u64).collect::<Vec<_>>())
        }
    }

    /// Moves the elements by each of `shifts` along each of `dims`, or in the flattened tensor. What leaves one end
    /// enters at the other.
    pub fn roll(input: Expr, shifts: Ints) Roll[dims: Ints] -> Expr {
        let dims = dims.unwrap_or_default();
        let (x, dims) = if dims.is_empty() { (input.reshape(&[input.count()]), vec![0]) } else { (input, dims) };
        ensure!(shifts.len() == dims.len(), Argument, "the shifts {shifts:?} need one dim each");
        let rolled = shifts.into_iter().zip(dims).try_fold(x, |x, (shift, dim)| -> Result<Var> {
            // PyTorch does not look at the dims of an empty tensor.
            if x.is_empty() {
                return Ok(x);
            }
            let axis = existing_axis(dim, x.rank())?;
            let len = x.shape()[axis].exact();
            let wrapped = shift.rem_euclid(len as i64) as u64;
            let pieces = x.split(axis, &[len - wrapped, wrapped]);
            Ok(Var::concat(&[pieces[1], pieces[0]], axis))
        });
        rolled?.reshape(&input.shape())
    }

    /// So many copies of the whole tensor along each axis, with axes added in front.
    pub fn repeat(input: Expr, repeats: Ints) -> Expr {
        ensure!(repeats.len() >= input.rank(), Shape, "{repeats:?} has fewer axes than {input}");
        let (counts, shape) = (axes::shape(&repeats)?, surrounded(repeats.len() - input.rank(), &input.shape(), 0));
        let pairs = || counts.iter().zip(&shape);
        let whole: Shape = pairs().map(|(&count, &extent)| count * extent).collect();
        check_shape(&whole)?;
        // An axis of extent 1 is stretched last, so that what follows can tell that its positions are all alike.
        let tiles = || pairs().map(|(&count, &extent)| [if extent == 1 { Extent::ONE } else { count }, extent]);
        let once: Shape = shape.iter().flat_map(|&extent| [Extent::ONE, extent]).collect();
        let tiled: Shape = tiles().map(|[count, extent]| count * extent).collect();
        input.reshape(&once).broadcast(&tiles().flatten().collect::<Shape>()).reshape(&tiled).broadcast(&whole)
    }
}

impl Expr {
    /// Pieces along `dim`: of one length, apart from the last, or of each length in a list.
    #[track_caller]
    pub fn split(self, lengths: impl Argument<Ints>, dim: i64) -> Vec<Expr> {
        crate::expr::invoke("split", vec![self.into(), lengths.into_value(), dim.into()], Vec::new())
    }
}

/// The shape that is `wanted` for the `count` elements of some `subject`.
fn inferred_shape(count: Extent, wanted: Vec<i64>, subject: impl Fn() -> String) -> Result<Shape> {
    let mut extents = wanted.clone();
    let open = wanted.iter().position(|&extent| extent == -1);
    if let Some(open) = open {
        ensure!(!wanted[open + 1..].contains(&-1), Shape, "only one extent of {wanted:?} can be -1");
        extents[open] = 1;
    }
    let mut shape = axes::shape(&extents)?;
    if let Some(open) = open {
        ensure!(!extents.contains(&0), Shape, "the -1 of {wanted:?} could be any extent");
        shape[open] = count / shape.iter().copied().product();
    }
    ensure!(
        count == shape.iter().copied().product::<Extent>(),
        Shape,
        "{} has {count} elements, which do not fill {wanted:?}",
        subject()
    );
    Ok(shape)
}

fn promoted(parts: Vec<Var>) -> Result<Vec<Var>> {
    refuse_promotion(&parts)?;
    let dtype = parts.iter().map(|part| part.dtype()).fold(parts[0].dtype(), join);
    Ok(parts.into_iter().map(|part| part.cast(dtype)).collect())
}

fn concat(parts: &[Var], axis: usize) -> Result<Var> {
    let mut joined = parts[0].shape();
    for part in &parts[1..] {
        let shape = part.shape();
        let fits =
            shape.len() == joined.len() && (0..shape.len()).all(|i| i == axis || shape[i] == joined[i]);
        ensure!(fits, Shape, "{} and {part} must agree on every axis but {axis}", parts[0]);
        joined[axis] = (joined[axis].exact() + shape[axis].exact()).into();
        check_shape(&joined)?;
    }
    Ok(Var::concat(parts, axis))
}

fn require_few_pieces(count: u64) -> Result<()> {
    ensure!(count <= MAX_PIECES, Limit, "{count} pieces are past the limit of {MAX_PIECES}");
    Ok(())
}

fn even_pieces(x: Var, axis: usize, len: u64, count: u64) -> Result<Vec<Var>> {
    require_few_pieces(count)?;
    let extent = x.shape()[axis].exact();
    Ok(x.split(axis, &(0..count).map(|piece| len.min(extent - piece * len)).collect::<Vec<_>>()))
}
