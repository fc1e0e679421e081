//! Windows whose number of taps is data. Their later taps are masked, so a loop over them may end early.

use super::{AxisSet, Kernel, Reduce, Value, ValueId};
use crate::ScalarOp;
use crate::index::{Atom, Condition};

impl Kernel {
    /// If a condition says that a tap comes before a datum: the tap's axis, and the datum.
    pub fn bound_on_taps(&self, condition: &Condition) -> Option<(usize, ValueId)> {
        match (condition.index().terms(), condition.index().offset()) {
            ([(Atom::Var(tap), -1), (Atom::Data(count), 1)], -1) if self.taps.contains(tap.id) => {
                Some((tap.id, ValueId::of(count)))
            }
            _ => None,
        }
    }

    /// The datum from which on a window's taps add nothing to it, if there is one.
    pub fn taps_that_count(&self, reduce: &Reduce) -> Option<ValueId> {
        let Value::Apply(ScalarOp::Select, choice) = &self[reduce.of[0]].value else { return None };
        let (Value::Test(mask), Value::Const(otherwise)) = (&self[choice[0]].value, &self[choice[2]].value)
        else {
            return None;
        };
        let (tap, count) = mask.conditions().iter().find_map(|condition| self.bound_on_taps(condition))?;
        let is_nothing = reduce.monoid.combiner().identity(&self.state_dtypes(reduce))[..] == [*otherwise];
        (is_nothing && reduce.over == AxisSet::only(tap) && !self[count].axes.contains(tap)).then_some(count)
    }

    /// The axes of such windows.
    pub fn ragged(&self) -> AxisSet {
        if self.taps.is_empty() {
            return AxisSet::default();
        }
        let windows = self.reductions().filter(|(_, reduce)| self.taps_that_count(reduce).is_some());
        windows.fold(AxisSet::default(), |axes, (_, reduce)| axes | reduce.over)
    }
}
