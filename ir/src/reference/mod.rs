//! The reference interpreter. It evaluates a graph node by node, with each value whole in memory, and
//! shares no code with the lowering, so that the back ends can be checked against it.

mod array;
mod reduce;

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::fault::Fault;
use crate::graph::{Graph, Node, NodeId, Op, Put, Reduction, Shape, Window};
use crate::{DType, Scalar};
use array::Positions;
pub use array::{Array, OutOfMemory};

/// The values of `outputs`, given the call's tensors and run-time scalars by their numbers.
pub fn evaluate(
    graph: &Graph,
    inputs: &[Array],
    params: &[Scalar],
    outputs: &[NodeId],
) -> Result<Vec<Array>, OutOfMemory> {
    evaluate_with_checks(graph, inputs, params, outputs).map(|(values, _)| values)
}

/// The same values, and the first fault among all elements of the tensors that they are computed from.
pub fn evaluate_with_checks(
    graph: &Graph,
    inputs: &[Array],
    params: &[Scalar],
    outputs: &[NodeId],
) -> Result<(Vec<Array>, Option<Fault>), OutOfMemory> {
    let live = graph.live(outputs.iter().copied());
    let needed = || graph.ids().filter(|id| live[id.index()]);
    let operands = |id: NodeId| if graph[id].is_empty() { &[][..] } else { &graph[id].operands[..] };
    let mut readers = vec![0_usize; live.len()];
    for id in needed().flat_map(operands).chain(outputs) {
        readers[id.index()] += 1;
    }
    let mut values: Vec<Option<Cow<Array>>> = vec![None; live.len()];
    let mut fault = None;
    for id in needed() {
        let value = match graph[id].op {
            Op::Input(number) if inputs[number].dtype() == graph[id].dtype => Cow::Borrowed(&inputs[number]),
            // A half type may travel as another dtype of its width.
            Op::Input(number) => Cow::Owned(inputs[number].reinterpreted(graph[id].dtype)?),
            _ => {
                let operands = operands(id).iter().filter_map(|operand| values[operand.index()].as_deref());
                let operands: Vec<_> = operands.collect();
                fault = fault.or_else(|| first_fault(&graph[id], &operands));
                Cow::Owned(compute(&graph[id], &operands, params)?)
            }
        };
        values[id.index()] = Some(value);
        for operand in operands(id) {
            readers[operand.index()] -= 1;
            if readers[operand.index()] == 0 {
                values[operand.index()] = None;
            }
        }
    }
    let result = |id: &NodeId| {
        readers[id.index()] -= 1;
        match &mut values[id.index()] {
            value @ Some(Cow::Owned(_)) if readers[id.index()] == 0 => Ok(value.take().unwrap().into_owned()),
            value => value.as_ref().expect("an output is kept to the end").reshaped(&graph[*id].shape),
        }
    };
    Ok((outputs.iter().map(result).collect::<Result<_, _>>()?, fault))
}

fn first_fault(node: &Node, operands: &[&Array]) -> Option<Fault> {
    let (Op::Check(check), [_, holds, value, bound]) = (&node.op, operands) else { return None };
    let first = holds.scalars().position(|holds| holds.bits() == 0)?;
    Some(check.fault(value.get(first).bits(), bound.get(first).bits()))
}

fn compute(node: &Node, operands: &[&Array], params: &[Scalar]) -> Result<Array, OutOfMemory> {
    let (dtype, shape) = (node.dtype, &node.shape[..]);
    if node.is_empty() {
        return Ok(Array::from_bytes(dtype, shape, Vec::new()));
    }
    let by_index = |value: &dyn Fn(usize) -> Scalar| Array::from_scalars(dtype, shape, (0..).map(value));
    let mut source = Shape::new();
    // Gives `value` each position of the result, and a copy of it to turn into one of the operand.
    let mut by_position = |value: &dyn Fn(&[u64], &mut Shape) -> Scalar| {
        let values = Positions::new(shape).map(|at| {
            source.clear();
            source.extend_from_slice(at);
            value(at, &mut source)
        });
        Array::from_scalars(dtype, shape, values)
    };
    let nearest = |from: &mut Shape| {
        from.iter_mut().zip(operands[0].shape()).for_each(|(at, extent)| *at = (*at).min(extent - 1));
        operands[0].at(from)
    };
    match &node.op {
        Op::Input(_) => unreachable!("inputs are borrowed"),
        Op::Param(number) => by_index(&|_| params[*number]),
        Op::Size(count) => by_index(&|_| Scalar::int(DType::I64, count.value as i64)),
        Op::Const(value) => by_index(&|_| *value),
        Op::Iota => by_index(&|i| Scalar::int(dtype, i as i64)),
        Op::Apply(op) => by_index(&|i| match operands {
            [a] => op.eval(&[a.get(i)]),
            [a, b] => op.eval(&[a.get(i), b.get(i)]),
            _ => op.eval(&[operands[0].get(i), operands[1].get(i), operands[2].get(i)]),
        }),
        Op::Reshape | Op::Check(_) => operands[0].reshaped(shape),
        Op::Broadcast => by_position(&|_, from| nearest(from)),
        Op::Permute(order) => by_position(&|at, from| {
            order.iter().zip(at).for_each(|(&axis, &at)| from[axis] = at);
            operands[0].at(from)
        }),
        Op::Slice { axis, start, step } => by_position(&|at, from| {
            from[*axis] = (*start as i64 + at[*axis] as i64 * step) as u64;
            operands[0].at(from)
        }),
        Op::Pad { axis, before } => by_position(&|at, from| {
            from[*axis] = at[*axis].wrapping_sub(*before);
            if from[*axis] < operands[0].shape()[*axis] { operands[0].at(from) } else { operands[1].get(0) }
        }),
        Op::Concat(axis) => by_position(&|_, from| {
            let mut part = 0;
            while from[*axis] >= operands[part].shape()[*axis] {
                from[*axis] -= operands[part].shape()[*axis];
                part += 1;
            }
            operands[part].at(from)
        }),
        Op::Unfold(windows) => by_position(&|at, _| match tapped(windows, at, operands[0].shape()) {
            Some(from) => operands[0].at(&from),
            None => operands[1].get(0),
        }),
        Op::Fold(windows) => fold(operands[0], windows, shape),
        Op::Gather(axis) => by_position(&|at, from| {
            from[*axis] = operands[1].at(at).to_i64().max(0) as u64;
            nearest(from)
        }),
        Op::Segment(segment) => by_position(&|at, _| reduce::segment(*segment, operands, at)),
        Op::Put(how) => put(how, operands),
        Op::Reduce(reduction, axes) => reduce::reduce(*reduction, axes, operands, node),
        Op::Scan(reduction, axis) if *reduction == Reduction::SORT => reduce::sort(*axis, operands[0]),
        Op::Scan(reduction, axis) => reduce::scan(*reduction, *axis, operands),
    }
}

fn put(how: &Put, operands: &[&Array]) -> Result<Array, OutOfMemory> {
    let [base, values, written, positions @ ..] = operands else { unreachable!("a put has positions") };
    let (mut result, mut number) = (base.reshaped(base.shape())?, 0..);
    let targets = Positions::new(values.shape()).map(|at| {
        let (number, mut to) = (number.next()?, Shape::from_slice(at));
        for (&axis, positions) in how.axes.iter().zip(positions) {
            to[axis] = (positions.get(number).to_i64().max(0) as u64).min(base.shape()[axis] - 1);
        }
        (written.get(number).bits() != 0).then_some(to)
    });
    for (value, to) in values.scalars().zip(targets) {
        if let Some(to) = to {
            result.set(&to, how.collisions.after(result.at(&to), value));
        }
    }
    Ok(result)
}

/// Where the tap at position `at` of an unfolded tensor lies in a tensor of `shape`, if it does.
fn tapped(windows: &[Window], at: &[u64], shape: &[u64]) -> Option<Shape> {
    let (outer, taps) = at.split_at(shape.len());
    let mut from = SmallVec::from_slice(outer);
    for (window, tap) in windows.iter().zip(taps) {
        let start = u128::from(outer[window.axis]) * u128::from(window.num) / u128::from(window.den);
        let position = start as i64 - window.pad + (tap * window.dilation) as i64;
        from[window.axis] = u64::try_from(position).ok().filter(|&position| position < shape[window.axis])?;
    }
    Some(from)
}

/// Scatters each tap, where the back ends gather.
fn fold(taps: &Array, windows: &[Window], shape: &[u64]) -> Result<Array, OutOfMemory> {
    let dtype = taps.dtype();
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let mut sums = Array::from_scalars(wide, shape, std::iter::repeat(Scalar::int(wide, 0)))?;
    let targets = Positions::new(taps.shape()).map(|at| tapped(windows, at, shape));
    for (tap, target) in taps.scalars().zip(targets) {
        if let Some(target) = target {
            sums.set(&target, crate::ScalarOp::Add.eval(&[sums.at(&target), tap.cast(wide)]));
        }
    }
    Array::from_scalars(dtype, shape, sums.scalars().map(|sum| sum.cast(dtype)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Reduction;

    fn floats(shape: &[u64], values: &[f64]) -> Array {
        Array::from_scalars(DType::F32, shape, values.iter().map(|&x| Scalar::float(DType::F32, x))).unwrap()
    }

    #[test]
    fn fold_adds_each_tap_where_unfold_read_it() {
        let mut graph = Graph::default();
        let x = graph.input(0, DType::F32, &[4]);
        let fill = graph.constant(Scalar::float(DType::F32, 9.0), &[]);
        let windows = [Window { axis: 0, count: 2, taps: 3, num: 2, den: 1, dilation: 1, pad: 1 }];
        let taps = graph.unfold(x, &windows, fill);
        let folded = graph.fold(taps, &windows, &[4]);
        let results = evaluate(&graph, &[floats(&[4], &[1., 2., 3., 4.])], &[], &[taps, folded]).unwrap();
        assert_eq!(results, [floats(&[2, 3], &[9., 1., 2., 2., 3., 4.]), floats(&[4], &[1., 4., 3., 4.])]);
    }

    #[test]
    fn argmax_prefers_the_first_nan_and_then_the_first_maximum() {
        let mut graph = Graph::default();
        let x = graph.input(0, DType::F32, &[2, 3]);
        let positions = graph.iota(DType::I32, &[2, 3], 1);
        let found = graph.reduce(Reduction::ARG_MAX, &[x, positions], &[1]);
        let input = floats(&[2, 3], &[7., f64::NAN, f64::NAN, 5., 1., 5.]);
        let results = evaluate(&graph, &[input], &[], &[found]).unwrap();
        assert_eq!(results[0].scalars().map(Scalar::to_i64).collect::<Vec<_>>(), [1, 0]);
    }

    #[test]
    fn a_value_beyond_memory_is_an_error() {
        let mut graph = Graph::default();
        let huge = graph.constant(Scalar::int(DType::I64, 1), &[1 << 60]);
        assert_eq!(evaluate(&graph, &[], &[], &[huge]), Err(OutOfMemory { bytes: 1 << 63 }));
    }
}
