//! A graph's nodes as lines for people to read.

use std::fmt;

use super::{Node, NodeId, Op, Put, Segment, Window};
use crate::{ScalarOp, list, lower_case};

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands = list(&self.operands);
        write!(f, "{}{:?} = ", self.dtype, self.shape)?;
        match &self.op {
            Op::Input(number) => write!(f, "input{number}"),
            Op::Param(number) => write!(f, "scalar{number}"),
            Op::Size(count) => write!(f, "size {count}"),
            Op::Const(value) => write!(f, "{value}"),
            Op::Iota => f.write_str("iota"),
            Op::Apply(ScalarOp::Cast(_)) => write!(f, "cast({operands})"),
            Op::Apply(op) => write!(f, "{}({operands})", lower_case(op)),
            Op::Check(check) => write!(f, "check({operands}) \"{}\"", check.format()),
            Op::Broadcast => write!(f, "broadcast({operands})"),
            Op::Permute(order) => write!(f, "permute({operands}) to {order:?}"),
            Op::Reshape => write!(f, "reshape({operands})"),
            Op::Slice { axis, start, step } => {
                write!(f, "slice({operands}) along {axis} from {start} by {step}")
            }
            Op::Pad { axis, before } => write!(f, "pad({operands}) along {axis} with {before} before"),
            Op::Concat(axis) => write!(f, "concat({operands}) along {axis}"),
            Op::Unfold(windows) => write!(f, "unfold({operands}) {}", list(windows)),
            Op::Fold(windows) => write!(f, "fold({operands}) {}", list(windows)),
            Op::Gather(axis) => write!(f, "gather({operands}) along {axis}"),
            Op::Segment(Segment { reduction, axis, most }) => {
                write!(f, "segment {reduction}({operands}) along {axis} of at most {most}")
            }
            Op::Put(Put { axes, collisions, is_blank }) => {
                let blank = if *is_blank { " into a blank" } else { "" };
                write!(f, "put{collisions}({operands}) along {axes:?}{blank}")
            }
            Op::Reduce(reduction, axes) => {
                write!(f, "reduce {}({operands}) over {axes:?}", lower_case(reduction))
            }
            Op::Scan(reduction, axis) => write!(f, "scan {reduction}({operands}) along {axis}"),
        }
    }
}

/// The axis, and where tap `t` of window `o` lies on it.
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { axis, taps, num, den, dilation, pad, .. } = self;
        write!(f, "along {axis} at o * {num} / {den} + t * {dilation} + {} for t < {taps}", -pad)
    }
}
