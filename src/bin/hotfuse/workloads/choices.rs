//! A second opinion on integers that are chosen by floats, such as the positions of a pool's maxima. Where two floats nearly
//! tie, a rounding that falls the other way changes the choice. So it is made again from the floats that were found.

use hotfuse::{Device, DynFunction, Tensor, internal};

use super::Inputs;
use crate::inputs::Input;

/// The `expected` outputs, but with those that are no floats computed on `device` from the `found` ones that are. There are
/// none if the program does not run without the statements that assign those floats.
pub(super) fn from_outputs(
    program: &str,
    function: &DynFunction,
    inputs: &Inputs,
    found: &[Tensor],
    mut expected: Vec<Tensor>,
    device: &Device,
) -> Option<Vec<Tensor>> {
    let output = |name: &str| function.output_names().iter().position(|it| it == name);
    let input = |name: &str| function.input_names().iter().position(|it| it == name);
    let given = |name: &str| output(name).filter(|&it| found[it].dtype().is_float() && input(name).is_none());
    let stays =
        |statement: &&str| statement.split_once('=').and_then(|(name, _)| given(name.trim())).is_none();
    let rest = Vec::from_iter(program.split([';', '\n']).map(str::trim).filter(stays)).join("\n");
    let rest = internal::ignoring_faults(&DynFunction::parse(&rest).ok()?);

    let mut made = inputs.make(device).ok()?.into_iter().map(Some).collect::<Vec<_>>();
    let argument = |name: &String| match given(name) {
        Some(number) => found[number].to_device(device).ok().map(Input::Tensor),
        None => made[input(name)?].take(),
    };
    let arguments = rest.input_names().iter().map(argument).collect::<Option<Vec<_>>>()?;
    for (name, result) in rest.output_names().iter().zip(rest.on(device).call(&Input::args(&arguments)).ok()?)
    {
        if !result.dtype().is_float() {
            expected[output(name)?] = result;
        }
    }
    Some(expected)
}
