//! Pushes the conditions of selects down to loads and checks, so that what a mask hides is neither read nor
//! tested.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Condition, Mask};
use hotfuse_ir::kernel::{AxisSet, Kernel, Value};

pub(super) fn push_down(mut kernel: Kernel) -> Kernel {
    let mut needs: Vec<Option<Mask>> = vec![None; kernel.values.len()];
    kernel.roots().for_each(|root| needs[root.index()] = Some(Mask::default()));
    for id in kernel.ids().rev() {
        let Some(need) = needs[id.index()].take() else { continue };
        // A value is shared by all points of the axes that it does not vary over, and it may come before a datum.
        let is_known =
            |it: &Condition| !it.index().has_data() || kernel.bound_on_taps(it).is_some_and(|it| it.1 < id);
        let need = need.filter(|it| AxisSet::of(it.index()).is_within(kernel[id].axes) && is_known(it));
        // A scan needs elements at which its own result is not needed.
        let need = match &kernel[id].value {
            Value::Scan(scan) => need.filter(|it| !AxisSet::of(it.index()).meets(scan.over)),
            _ => need,
        };
        let test = match &kernel[id].value {
            Value::Apply(ScalarOp::Select, operands) => match &kernel[operands[0]].value {
                Value::Test(mask) => Some(mask),
                _ => None,
            },
            _ => None,
        };
        for (position, operand) in kernel[id].value.operands().iter().enumerate() {
            let here = match (position, test) {
                (1, Some(test)) => need.and(test),
                (2, Some(test)) if test.conditions().len() == 1 => {
                    need.and(&test.conditions()[0].negated().into())
                }
                _ => need.clone(),
            };
            let all = &mut needs[operand.index()];
            *all = Some(all.as_ref().map_or_else(|| here.clone(), |elsewhere| elsewhere.or(&here)));
        }
        let (valid, needed) = match &mut kernel.values[id.index()].value {
            Value::Load(load) => (&load.valid, &mut load.needed),
            Value::Check(checked) => (&checked.valid, &mut checked.needed),
            _ => continue,
        };
        *needed = need.filter(|condition| !valid.implies(&condition.clone().into()));
    }
    kernel
}
