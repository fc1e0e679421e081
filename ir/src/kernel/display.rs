//! A kernel as a listing for people to read.

use std::fmt;

use super::{Kernel, Value, ValueId};
use crate::graph::Precision;
use crate::launch::Slot;
use crate::{list, lower_case};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |(axis, extent)| {
            format!("i{axis} < {extent}{}", if self.taps.contains(axis) { " (taps)" } else { "" })
        };
        let axes: Vec<_> = self.axes.iter().enumerate().map(axis).collect();
        writeln!(f, "for {}:", if axes.is_empty() { "one point".into() } else { axes.join(", ") })?;
        for id in self.ids() {
            write!(f, "  {id}: {} = ", self[id].dtype)?;
            let operands = list(self[id].value.operands());
            match &self[id].value {
                Value::Const(value) => write!(f, "{value}")?,
                Value::Param(number) => write!(f, "scalar{number}")?,
                Value::Size(count) => write!(f, "size {count}")?,
                Value::Index(index) => write!(f, "{index}")?,
                Value::Test(mask) => write!(f, "{mask}")?,
                Value::Apply(crate::ScalarOp::Cast(_), _) => write!(f, "cast({operands})")?,
                Value::Apply(op, _) => write!(f, "{}({operands})", lower_case(op))?,
                Value::Load(load) => {
                    write!(f, "{}[{}]", self.buffers[load.buffer].slot, load.at)?;
                    let mask = load.valid.and(&load.needed);
                    if !mask.is_always() {
                        write!(f, " if {mask}")?;
                    }
                }
                Value::Check(checked) => {
                    write!(f, "check({}) \"{}\"", list(checked.operands), checked.check.format())?;
                    let mask = checked.valid.and(&checked.needed);
                    if !mask.is_always() {
                        write!(f, " if {mask}")?;
                    }
                }
                Value::Reduce(reduce) => {
                    write!(f, "reduce {}({operands}) over {:?}", reduce.monoid, reduce.over)?;
                    if reduce.precision == Precision::Half {
                        f.write_str(" for a half type")?;
                    }
                }
                Value::Scan(scan) => write!(f, "scan {}({operands}) along {:?}", scan.monoid, scan.over)?,
                Value::Part(_, part) => write!(f, "{operands}.{part}")?,
            }
            writeln!(f)?;
        }
        self.stores.iter().try_for_each(|store| {
            let how = store.scatter.as_ref().map(|it| it.collisions.to_string()).unwrap_or_default();
            write!(f, "  {}[{}] = {}{how}", self.buffers[store.buffer].slot, store.at, store.value)?;
            match store.scatter.as_ref().filter(|scatter| !scatter.when.is_always()) {
                Some(scatter) => writeln!(f, " if {}", scatter.when),
                None => writeln!(f),
            }
        })
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(number) => write!(f, "input{number}"),
            Self::Output(number) => write!(f, "output{number}"),
            Self::Scratch(offset) => write!(f, "scratch+{offset}"),
            Self::Faults => f.write_str("faults"),
        }
    }
}
