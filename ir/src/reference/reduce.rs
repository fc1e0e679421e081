//! The interpreter's reductions. Floats accumulate in f64, pairwise, and are rounded once.

use super::array::{Array, OutOfMemory, offsets, reserved};
use crate::graph::{Node, Reduction, Shape, element_count};
use crate::problem::Layout;
use crate::{Scalar, ScalarOp};

pub(super) fn reduce(
    reduction: Reduction,
    axes: &[usize],
    operands: &[&Array],
    node: &Node,
) -> Result<Array, OutOfMemory> {
    let full = operands[0].shape();
    let strides = Layout::dense(full).strides;
    let reduced: Shape =
        (0..full.len()).map(|axis| if axes.contains(&axis) { full[axis] } else { 1 }).collect();
    let mut steps = reserved(element_count(&reduced))?;
    steps.extend(offsets(&reduced, &strides, 0));
    let results = offsets(&node.shape, &strides, 0).map(|first| {
        let row = Row { values: operands[0], first, steps: &steps };
        row.reduce(reduction, operands[operands.len() - 1])
    });
    Array::from_scalars(node.dtype, &node.shape, results)
}

/// The values that make one result.
#[derive(Clone, Copy)]
struct Row<'a> {
    values: &'a Array,
    first: usize,
    steps: &'a [usize],
}

impl Row<'_> {
    fn scalars(self) -> impl Iterator<Item = Scalar> {
        self.steps.iter().map(move |step| self.values.get(self.first + step))
    }

    fn reduce(self, reduction: Reduction, positions: &Array) -> Scalar {
        let dtype = self.values.dtype();
        let float = |value| Scalar::float(dtype, value);
        match reduction {
            Reduction::Sum if dtype.is_float() => float(self.sum(&|x| x)),
            Reduction::Sum => self.fold(ScalarOp::Add),
            Reduction::Prod if dtype.is_float() => float(self.scalars().map(Scalar::to_f64).product()),
            Reduction::Prod => self.fold(ScalarOp::Mul),
            Reduction::Max => self.fold(ScalarOp::Max),
            Reduction::Min => self.fold(ScalarOp::Min),
            Reduction::ArgMax => self.locate(self.fold(ScalarOp::Max), positions),
            Reduction::ArgMin => self.locate(self.fold(ScalarOp::Min), positions),
            Reduction::Unit => float(self.unit()),
            Reduction::Mean => {
                let unit = Some(self.unit()).filter(|unit| unit.is_finite());
                float(unit.map_or_else(|| self.sum(&|x| x), |unit| self.mean_in(unit) * unit))
            }
            Reduction::SquaredDeviations => {
                let unit = self.unit();
                let mean = self.mean_in(unit);
                let residue = self.sum(&|x| x / unit - mean) / self.steps.len() as f64;
                float(self.sum(&|x| (x / unit - mean - residue).powi(2)))
            }
        }
    }

    fn unit(self) -> f64 {
        let least = Reduction::least_unit(self.values.dtype()).to_f64();
        let magnitude = |x: Scalar| if x.to_f64().is_nan() { f64::INFINITY } else { x.to_f64().abs() };
        let peak = self.scalars().map(magnitude).fold(least, f64::max);
        f64::from_bits(peak.to_bits() & f64::INFINITY.to_bits())
    }

    /// The second pass takes out the rounding of the first, which matters for f64 values.
    fn mean_in(self, unit: f64) -> f64 {
        let count = self.steps.len() as f64;
        let rough = self.sum(&|x| x / unit) / count;
        rough + self.sum(&|x| x / unit - rough) / count
    }

    fn fold(self, op: ScalarOp) -> Scalar {
        self.scalars().reduce(|a, b| op.eval(&[a, b])).expect("the graph folds reductions of nothing")
    }

    fn sum(self, term: &dyn Fn(f64) -> f64) -> f64 {
        if self.steps.len() <= 8 {
            return self.scalars().fold(0.0, |sum, x| sum + term(x.to_f64()));
        }
        let (left, right) = self.steps.split_at(self.steps.len() / 2);
        Self { steps: left, ..self }.sum(term) + Self { steps: right, ..self }.sum(term)
    }

    /// The least position of `extreme`, which is NaN if any value is.
    fn locate(self, extreme: Scalar, positions: &Array) -> Scalar {
        let is_extreme = |x: Scalar| x.to_f64().is_nan() || ScalarOp::Eq.eval(&[x, extreme]).bits() != 0;
        let pairs = self.scalars().zip(Row { values: positions, ..self }.scalars());
        let found = pairs.filter_map(|(x, position)| is_extreme(x).then_some(position));
        found.min_by_key(|position| position.to_i64()).expect("the extreme is one of the values")
    }
}
