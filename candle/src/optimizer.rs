//! AdamW over all parameters at once.

use std::sync::LazyLock;

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};
use candle_nn::{Optimizer, ParamsAdamW};
use hotfuse::Expr;

use crate::ops::wide;
use crate::{DynFunction, Input};

/// The parameters of one call. That many fit in one launch, and are well within the limit on a program's size.
const PARAMETERS_A_CALL: usize = 512;

/// A replacement for `candle_nn::AdamW`, which makes one pass over each parameter and its moments, in place. Parameters
/// of one dtype on one device share a launch.
#[derive(Debug)]
pub struct AdamW {
    /// Each parameter with its two moments.
    states: Vec<[Tensor; 3]>,
    steps: i32,
    params: ParamsAdamW,
}

/// Takes six numbers, and then each parameter with its moments and its gradient.
fn update(inputs: &[Expr]) -> Vec<Expr> {
    let (&[kept, rate, beta1, beta2, v_scale, eps], tensors) =
        inputs.split_first_chunk().expect("six numbers");
    let updated = tensors.as_chunks().0.iter().flat_map(|state: &[Expr; 4]| {
        let [p, m, v, g] = state.map(wide);
        let (m, v) = (m * beta1 + g * (1.0 - beta1), v * beta2 + g * g * (1.0 - beta2));
        [p * kept - m * rate / ((v * v_scale).sqrt() + eps), m, v].map(|new| new.cast(state[0].dtype()))
    });
    updated.collect()
}

impl Optimizer for AdamW {
    type Config = ParamsAdamW;

    fn new(vars: Vec<Var>, params: ParamsAdamW) -> Result<Self> {
        let floats = vars.into_iter().filter(|var| var.dtype().is_float());
        let states = floats.map(|var| Ok([var.as_tensor().clone(), var.zeros_like()?, var.zeros_like()?]));
        let mut states: Vec<[Tensor; 3]> = states.collect::<Result<_>>()?;
        // A `VarMap` lists its variables in another order in each process, and plans follow the order.
        states.sort_by_cached_key(|[p, ..]| {
            (format!("{:?}", p.device()), p.dtype().as_str(), p.dims().to_vec())
        });
        Ok(Self { states, steps: 0, params })
    }

    /// As in candle, a parameter that has no gradient stays as it is.
    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        static UPDATE: LazyLock<DynFunction> = LazyLock::new(|| DynFunction::new(update));

        self.steps = self.steps.saturating_add(1);
        let ParamsAdamW { lr, beta1, beta2, eps, weight_decay } = self.params;
        let [m_scale, v_scale] = [beta1, beta2].map(|beta| 1.0 / (1.0 - beta.powi(self.steps)));
        let numbers = [1.0 - lr * weight_decay, lr * m_scale, beta1, beta2, v_scale, eps];
        let due: Vec<_> =
            self.states.iter().filter_map(|state| Some((state, gradients.get(&state[0])?))).collect();
        let alike = due.chunk_by(|(a, _), (b, _)| {
            a[0].device().same_device(b[0].device()) && a[0].dtype() == b[0].dtype()
        });
        for group in alike.flat_map(|alike| alike.chunks(PARAMETERS_A_CALL)) {
            let mut inputs: Vec<&dyn Input> = numbers.iter().map(|number| number as _).collect();
            inputs.extend(group.iter().flat_map(|&([p, m, v], g)| [p, m, v, g].map(|x| x as &dyn Input)));
            UPDATE.call_into(&inputs, &group.iter().flat_map(|&(state, _)| state).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn learning_rate(&self) -> f64 {
        self.params.lr
    }

    fn set_learning_rate(&mut self, lr: f64) {
        self.params.lr = lr;
    }
}

impl AdamW {
    /// With candle's defaults for all but the learning rate.
    pub fn new_lr(vars: Vec<Var>, lr: f64) -> Result<Self> {
        Self::new(vars, ParamsAdamW { lr, ..ParamsAdamW::default() })
    }

    /// The present settings.
    pub fn params(&self) -> &ParamsAdamW {
        &self.params
    }

    /// Changes the settings, which compiles nothing.
    pub fn set_params(&mut self, params: ParamsAdamW) {
        self.params = params;
    }
}
