//! Operations that read at positions which are data.

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::{DType, Scalar};

use crate::error::{bail, ensure};
use crate::ops::argument::BagMode;
use crate::ops::axes::{self, axis, existing_axis};
use crate::ops::keys::Keys;
use crate::ops::promote::require_float;
use crate::ops::take::{Places, elements_at, require_indices, slices_at, unexpanded};
use crate::trace::{Extent, Var, check_shape};
use crate::{Expr, Result};

operations! {
    /// At each position of `index`, the element of `input` there, but with that index as its coordinate along `dim`.
    pub fn gather(input: Expr, dim: Int, index: Expr) Gather[; sparse_grad: Flag = false] -> Expr {
        let (_, axis) = (sparse_grad, axis(dim, input.rank())?);
        // PyTorch looks at nothing else of an empty index.
        if index.is_empty() {
            Var::constant(Scalar::int(input.dtype(), 0), &index.shape())
        } else {
            let [source, indices] = [input, index].map(with_an_axis);
            let (shape, wanted) = (source.shape(), indices.shape());
            ensure!(shape.len() == wanted.len(), Shape, "{input} and {index} must have as many axes");
            require_indices(index, input, shape[axis])?;
            let others = || (0..shape.len()).filter(|&other| other != axis && wanted[other] != shape[other]);
            let fits = others().all(|other| wanted[other] < shape[other]);
            ensure!(fits, Shape, "{index} must be no larger than {input}, except along axis {axis}");
            let source = others().fold(source, |x, other| x.slice(other, 0, 1, wanted[other].exact()));
            along(source, axis, unexpanded(indices, axis), Places::from_start).reshape(&index.shape())
        }
    }

    /// `gather`, where both are broadcast along the other axes and a negative index counts from the end. Without
    /// `dim`, both are flattened.
    pub fn take_along_dim(input: Expr, indices: Expr) TakeAlongDim[dim: Int] -> Expr {
        require_long(indices)?;
        match dim {
            None => {
                require_indices(indices, input, input.count())?;
                along(flat(input), 0, flat(indices), Places::from_start)
            }
            Some(dim) => {
                ensure!(input.rank() == indices.rank(), Shape, "{input} and {indices} must have as many axes");
                let axis = existing_axis(dim, input.rank())?;
                let lines = [input, indices].map(|x| {
                    let mut shape = x.shape();
                    shape[axis] = Extent::ONE;
                    Var::constant(Scalar::bool(false), &shape)
                });
                let Ok(shape) = axes::broadcast_shape(&lines) else {
                    bail!(Shape, "{input} and {indices} do not broadcast along the axes other than {axis}")
                };
                if !shape.contains(&0.into()) {
                    require_indices(indices, input, input.shape()[axis])?;
                }
                along(input, axis, indices, Places::from_either_end)
            }
        }
    }

    /// The elements of the flattened `input` that `index` names. A negative index counts from the end.
    pub fn take(input: Expr, index: Expr) -> Expr {
        require_long(index)?;
        require_indices(index, input, input.count())?;
        slices_at(flat(input), 0, Places::from_either_end(index, input.count()))
    }

    /// The slices along `dim` that the vector `index` names.
    pub fn index_select(input: Expr, dim: Int, index: Expr) -> Expr {
        let (axis, source) = (axis(dim, input.rank())?, with_an_axis(input));
        ensure!(index.rank() <= 1, Shape, "`index` must be a vector, and is {index}");
        ensure!(input.rank() > 0 || index.count() == 1, Shape, "{input} takes one index, and not {index}");
        let extent = source.shape()[axis];
        require_indices(index, input, extent)?;
        let slices = slices_at(source, axis, Places::from_start(flat(index), extent));
        if input.rank() == 0 { slices.reshape(&[]) } else { slices }
    }

    /// Each slice along `dim`, or each element of the flattened tensor, so many times in a row. A tensor of `repeats`
    /// needs their sum as `output_size`.
    pub fn repeat_interleave(input: Expr, repeats: Operand) RepeatInterleave[dim: Int; output_size: Int] -> Expr {
        let x = if dim.is_some() { input } else { flat(input) };
        let axis = existing_axis(dim.unwrap_or(0), x.rank())?;
        ensure!(matches!(repeats.dtype(), DType::I32 | DType::I64), DType, "`repeats` must be integers, not {repeats}");
        let size = output_size.map(|size| axes::shape(&[size])).transpose()?.map(|shape| shape[0]);
        match (repeats.known(), size) {
            (Some(times), _) => repeated_evenly(x, axis, axes::shape(&[times.to_i64()])?[0], size)?,
            (None, Some(size)) => repeated_by_counts(x, axis, repeats, size.exact())?,
            (None, None) => bail!(Unsupported, "the result's shape would depend on data: pass `output_size`"),
        }
    }

    /// The row of the matrix `weight` that each index names. The options shape only the gradient, which is dense.
    pub fn embedding(input: Expr, weight: Expr) Embedding[
        padding_idx: Int, max_norm: Refused, norm_type: Float = 2.0, scale_grad_by_freq: Flag = false,
        sparse: Flag = false
    ] -> Expr {
        let _ = (norm_type, sparse);
        Table::new(input, weight, padding_idx)?.rows(scale_grad_by_freq)
    }

    /// The sum, mean or maximum of the embeddings in each row of the matrix `input`, less those of `padding_idx`.
    pub fn embedding_bag(input: Expr, weight: Expr) EmbeddingBag[
        offsets: Refused, max_norm: Refused, norm_type: Float = 2.0, scale_grad_by_freq: Flag = false,
        mode: BagMode = "mean", sparse: Flag = false, per_sample_weights: Expr, include_last_offset: Flag = false,
        padding_idx: Int
    ] -> Expr {
        let _ = (norm_type, include_last_offset);
        ensure!(input.rank() == 2, Shape, "without `offsets`, the indices must have 2 axes, and are {input}");
        require_float(weight.dtype())?;
        let is_plain = !scale_grad_by_freq && !sparse;
        ensure!(mode != BagMode::Max || is_plain, Argument, "'max' takes neither `scale_grad_by_freq` nor `sparse`");
        let table = Table::new(input, weight, padding_idx)?;
        let mut rows = table.rows(scale_grad_by_freq).wide();
        if let Some(factors) = per_sample_weights {
            ensure!(mode == BagMode::Sum, Argument, "`per_sample_weights` needs the mode 'sum'");
            ensure!(factors.shape() == input.shape(), Shape, "{factors} must have the shape of {input}");
            ensure!(factors.dtype() == weight.dtype(), DType, "{factors} and {weight} must have one dtype");
            rows = rows * factors.with_axis(2).wide();
        }
        let bags = table.bags(rows, mode);
        bags.reshape(&[input.shape()[0], weight.shape()[1]]).cast(weight.dtype())
    }

    /// An i64 that is 1 at each class along a new last axis, and otherwise 0.
    pub fn one_hot(tensor: Expr) OneHot[num_classes: Int = -1] -> Expr {
        require_long(tensor)?;
        ensure!(num_classes != -1, Unsupported, "a shape that depends on data is not supported: give `num_classes`");
        ensure!(num_classes > 0, Argument, "`num_classes` must be positive, not {num_classes}");
        let (axis, count) = (tensor.rank(), Extent::from(num_classes as u64));
        check_shape(&[tensor.count(), count])?;
        let places = Places::checked(tensor.with_axis(axis), count, "class {} is out of range for {} classes");
        places.at.when(places.exists, -1).marks(axis, count).cast(DType::I64)
    }
}

pub(super) fn require_long(indices: Var) -> Result<()> {
    ensure!(indices.dtype() == DType::I64, DType, "indices must be i64, not {indices}");
    Ok(())
}

pub(super) fn flat(x: Var) -> Var {
    x.reshape(&[x.count()])
}

/// PyTorch takes a 0-d tensor for a vector here.
pub(super) fn with_an_axis(x: Var) -> Var {
    if x.rank() == 0 { flat(x) } else { x }
}

/// From each line of `source` along `axis`, the elements that the same line of `indices` names.
pub(super) fn along(source: Var, axis: usize, indices: Var, places: fn(Var, Extent) -> Places) -> Var {
    elements_at(source.with_axis(axis), axis + 1, places(indices.with_axis(axis + 1), source.shape()[axis]))
}

/// A matrix, and the indices of some of its rows.
struct Table {
    weight: Var,
    indices: Var,
    /// The row that gets no gradient.
    padding: Option<i64>,
}

impl Table {
    fn new(indices: Var, weight: Var, padding: Option<i64>) -> Result<Self> {
        require_indices(indices, weight, Extent::ONE)?;
        ensure!(weight.rank() == 2, Shape, "`weight` must have 2 axes, and is {weight}");
        let rows = weight.shape()[0];
        ensure!(rows > 0 || indices.is_empty(), Shape, "{weight} has no rows for the indices {indices}");
        // PyTorch counts a negative one from the end, and does not look at 0.
        if let Some(padding) = padding.filter(|&padding| padding != 0) {
            let needed = padding.unsigned_abs() + u64::from(padding > 0);
            ensure!(rows >= needed, Argument, "`padding_idx` {padding} is out of range for {rows} rows");
        }
        let padding =
            padding.map(|padding| if padding < 0 { padding + rows.exact() as i64 } else { padding });
        Ok(Self { weight, indices: indices.cast(DType::I64), padding })
    }

    /// Whether each index names another row than the padding, with an axis of extent 1 for that row's elements.
    fn counted(&self) -> Var {
        let indices = self.indices.with_axis(self.indices.rank());
        self.padding.map_or_else(|| indices.full_like(1.0).cast(DType::Bool), |padding| indices.ne(padding))
    }

    fn rows(&self, scale_grad_by_freq: bool) -> Var {
        let Self { mut weight, indices, padding } = *self;
        let count = weight.shape()[0];
        if scale_grad_by_freq {
            weight = weight.with_fallible_gradient([weight], move |g| {
                if indices.is_empty() {
                    return Ok([g]);
                }
                let at = flat(indices);
                let uses = Keys::new(at, at.is_below(count), 0, count.exact()).counts(at).with_axis(1);
                Ok([g.wide() / uses.max(1).cast(g.wide().dtype())])
            });
        }
        let rows = slices_at(weight, 0, Self::places(indices, count));
        match padding.map(|_| self.counted()) {
            Some(counted) => rows.with_gradient([rows], move |g| [g.when(counted, 0)]),
            None => rows,
        }
    }

    /// Reduces axis 1 of its rows, of which only those that are counted take part. A bag with none gives zeros.
    fn bags(&self, rows: Var, mode: BagMode) -> Var {
        let counted = self.counted();
        let count = counted.cast(DType::I64).sum(&[1]);
        match mode {
            BagMode::Sum => rows.when(counted, 0).sum(&[1]),
            BagMode::Mean => rows.when(counted, 0).sum(&[1]) / count.max(1).cast(rows.dtype()),
            BagMode::Max => {
                let (rows, positions) =
                    (rows.when(counted, f64::NEG_INFINITY), Var::iota(DType::I64, &rows.shape(), 1));
                let first = rows.locate(Reduction::ARG_MAX, positions.when(counted, i64::MAX), &[1]);
                // The gradient has one element for each column of a bag, and not one for each of its rows too.
                let winners = self.indices.with_axis(2).nearest(1, first).without_axis(1);
                let taken = along(self.weight, 0, winners, Self::places).with_axis(1);
                rows.reduce(Reduction::MAX, &[1]).with_gradient([taken], |g| [g]).when(count.gt(0), 0)
            }
        }
    }

    fn places(indices: Var, rows: Extent) -> Places {
        Places::checked(indices, rows, "index {} is out of range for {} rows")
    }
}

fn repeated_evenly(x: Var, axis: usize, times: Extent, size: Option<Extent>) -> Result<Var> {
    let (mut copies, mut whole) = (x.shape(), x.shape());
    copies.insert(axis + 1, times);
    whole[axis] = whole[axis] * times;
    check_shape(&whole)?;
    ensure!(size.is_none_or(|size| size == whole[axis]), Shape, "`output_size` must be {}", whole[axis]);
    Ok(x.with_axis(axis + 1).broadcast(&copies).reshape(&whole))
}

/// Each position takes the slice whose number is that of the runs which have ended by there.
fn repeated_by_counts(x: Var, axis: usize, counts: Var, size: u64) -> Result<Var> {
    let (len, mut shape) = (x.shape()[axis].exact(), x.shape());
    let fits = counts.rank() <= 1 && (counts.count() == 1 || counts.count() == len);
    ensure!(fits, Shape, "{counts} must have one count, or one for each position along axis {axis} of {x}");
    ensure!(len > 0 || size == 0, Shape, "`output_size` must be 0");
    shape[axis] = size.into();
    check_shape(&shape)?;
    if size == 0 {
        return Ok(x.slice(axis, 0, 1, 0));
    }
    let counts = flat(counts).cast(DType::I64).broadcast(&[len.into()]);
    let is_possible = counts.is_below((size + 1).into());
    let counts = counts
        .checked(is_possible, "a count of {} is not from 0 to {}", counts, size as i64)
        .when(is_possible, 0);
    let (ends, total) = (counts.scan(Reduction::SUM, 0), counts.sum(&[0]));
    let ended = Keys::new(ends, ends.is_below(size.into()), 0, size).counts(ends).scan(Reduction::SUM, 0);
    let (adds_up, message) = (total.eq(size as i64), "the counts add up to {}, and `output_size` is {}");
    let exists = adds_up.checked(adds_up, message, total, size as i64).broadcast(&ended.shape());
    Ok(slices_at(x, axis, Places { at: ended.cast(DType::I64), exists }))
}
