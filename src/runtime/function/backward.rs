//! A function's backward pass, for a host that has an autograd of its own.

use super::{Definition, DynFunction, inline};
use crate::error::ensure;
use crate::{Expr, Result};

impl DynFunction {
    /// The backward pass: a function of this one's inputs, and then of a gradient for each of the `outputs` that are
    /// named by number. It gives the gradient by each of the `inputs` that are named.
    ///
    /// It computes again what it needs of the forward pass, so a host saves only the inputs. A run with the forward
    /// run's [key](crate::RunOptions::key) has the same random draws. Each call of this method makes a new function,
    /// with plans of its own, so keep the result.
    ///
    /// ```
    /// use hotfuse::{Device, DynFunction, Tensor};
    ///
    /// let by_w = DynFunction::parse("y = x * w * w")?.backward(&[0], &[1]);
    /// let device = Device::auto()?;
    /// let x = Tensor::from_slice(&device, &[1.0_f32, 2.0], [2])?;
    /// let w = Tensor::from_slice(&device, &[3.0_f32], [1])?;
    /// let dy = Tensor::from_slice(&device, &[1.0_f32, 0.5], [2])?;
    /// assert_eq!(by_w.call(&[(&x).into(), (&w).into(), (&dy).into()])?[0].to_vec::<f32>()?, [12.0]);
    /// # Ok::<(), hotfuse::Error>(())
    /// ```
    pub fn backward(&self, outputs: &[usize], inputs: &[usize]) -> Self {
        let Definition { arity, has_one_body, wants_tuning, .. } = *self.definition;
        let arity = arity.map(|arity| arity + outputs.len());
        let (forward, outputs, inputs) = (self.clone(), outputs.to_vec(), inputs.to_vec());
        let body = move |given: &[Expr]| {
            let seeds = outputs.len();
            ensure!(given.len() >= seeds, Argument, "the backward pass needs {seeds} gradients");
            let (given, seeds) = given.split_at(given.len() - seeds);
            let results = inline(&forward, given)?;
            Ok(Expr::gradients(&pick(&results, &outputs, "output")?, &pick(given, &inputs, "input")?, seeds))
        };
        let definition = Definition { arity, has_one_body, wants_tuning, ..Definition::new(Box::new(body)) };
        Self { device: self.device.clone(), ..Self::of(definition) }
    }
}

fn pick(all: &[Expr], numbers: &[usize], role: &str) -> Result<Vec<Expr>> {
    let count = all.len();
    let pick = |&number: &usize| {
        ensure!(number < count, Argument, "the function has no {role} {number}: there are {count}");
        Ok(all[number])
    };
    numbers.iter().map(pick).collect()
}
