//! Fused functions of candle's tensors.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Error, Result, Tensor};
use hotfuse::{Expr, Outputs};

use crate::input::{Input, Value};
use crate::lists::{AtMost, Count, Few, Unbounded};
use crate::prepare::Recent;
use crate::{autograd, run};

/// Makes a fused function of a closure, as [`hotfuse::fuse`] does. Make it once, since it owns its plans.
pub fn fuse<const I: usize, const O: usize, R: Outputs<O>>(
    body: impl Fn([Expr; I]) -> R + Send + Sync + 'static,
) -> Function<I, O> {
    hotfuse::fuse(body).into()
}

/// A fused function of `I` inputs and `O` outputs, made by [`fuse`]. It dereferences to a [`DynFunction`].
#[derive(Clone, Debug)]
pub struct Function<const I: usize, const O: usize>(DynFunction);

impl<const I: usize, const O: usize> Function<I, O> {
    /// As [`DynFunction::call`].
    // Where this is inlined, the inputs' types are known.
    #[inline(always)]
    pub fn call(&self, inputs: [&dyn Input; I]) -> Result<[Tensor; O]> {
        let mut values = [Value::Scalar(false.into()); I];
        for (value, input) in values.iter_mut().zip(inputs) {
            *value = input.value();
        }
        self.call_on(&values)
    }

    fn call_on(&self, inputs: &[Value<&Tensor>; I]) -> Result<[Tensor; O]> {
        let outputs = self.0.apply::<AtMost<I>, AtMost<O>>(inputs, None)?;
        Ok(outputs.into_inner().expect("the closure returns O outputs"))
    }
}

impl<const I: usize, const O: usize> From<hotfuse::Function<I, O>> for Function<I, O> {
    fn from(function: hotfuse::Function<I, O>) -> Self {
        Self(hotfuse::DynFunction::from(function).into())
    }
}

impl<const I: usize, const O: usize> Deref for Function<I, O> {
    type Target = DynFunction;

    fn deref(&self) -> &DynFunction {
        &self.0
    }
}

/// A fused function whose numbers of inputs and outputs are known only at run time. Clones share their plans, and
/// threads may share it.
#[derive(Clone, Debug)]
pub struct DynFunction(Arc<Passes>);

#[derive(Debug)]
struct Passes {
    forward: hotfuse::DynFunction,
    recent: Recent,
    backward: Mutex<HashMap<Wanted, DynFunction>>,
}

/// The numbers of the outputs that have a gradient, and of the inputs that need one.
type Wanted = (Vec<usize>, Vec<usize>);

impl From<hotfuse::DynFunction> for DynFunction {
    fn from(forward: hotfuse::DynFunction) -> Self {
        Self(Arc::new(Passes { forward, recent: Recent::default(), backward: Mutex::default() }))
    }
}

impl DynFunction {
    /// As [`hotfuse::DynFunction::new`].
    pub fn new(body: impl Fn(&[Expr]) -> Vec<Expr> + Send + Sync + 'static) -> Self {
        hotfuse::DynFunction::new(body).into()
    }

    /// As [`hotfuse::DynFunction::parse`].
    pub fn parse(program: &str) -> Result<Self> {
        hotfuse::DynFunction::parse(program).map(Self::from).map_err(Error::wrap)
    }

    /// Runs the function on its tensors' device, and gives new contiguous tensors. Where an input leads back to a
    /// `Var`, each floating-point output takes part in candle's `backward`.
    pub fn call(&self, inputs: &[&dyn Input]) -> Result<Vec<Tensor>> {
        self.apply::<Unbounded, Unbounded>(&values(inputs), None).map(Few::into_vec)
    }

    /// Runs the function into tensors that exist, as `Var::set` writes one: no gradient is tracked, and their views
    /// change with them. They may be among the inputs, and the results are as if every input were read first.
    pub fn call_into(&self, inputs: &[&dyn Input], outputs: &[&Tensor]) -> Result<()> {
        run::in_place(&self.0.forward, &values(inputs), outputs)
    }

    /// A backward pass gives the key of its forward pass's random draws.
    #[inline(always)]
    pub(crate) fn apply<I: Count, O: Count>(
        &self,
        inputs: &[Value<&Tensor>],
        key: Option<u64>,
    ) -> Result<O::List<Tensor>> {
        let (mut outputs, mut tensors): (O::List<_>, O::List<_>) = Default::default();
        let key = run::allocating::<I, O>((&self.0.forward, &self.0.recent), inputs, key, &mut outputs)?;
        if inputs.iter().any(|input| autograd::tracked(input).is_some()) {
            let recorded = autograd::record(self, inputs, key, O::drain(&mut outputs).collect())?;
            recorded.into_iter().for_each(|tensor| O::push(&mut tensors, tensor));
        } else {
            O::drain(&mut outputs).for_each(|output| O::push(&mut tensors, autograd::untracked(output)));
        }
        Ok(tensors)
    }

    pub(crate) fn backward(&self, wanted: Wanted) -> Self {
        let mut known = self.0.backward.lock().unwrap_or_else(PoisonError::into_inner);
        let make = |(outputs, inputs): &Wanted| self.0.forward.backward(outputs, inputs).into();
        known.entry(wanted).or_insert_with_key(make).clone()
    }
}

fn values<'a>(inputs: &[&'a dyn Input]) -> Few<Value<&'a Tensor>> {
    inputs.iter().map(|&input| input.value()).collect()
}
