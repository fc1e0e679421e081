//! The mean and the spread of values, from one reduction.

use hotfuse_ir::graph::Reduction;

use super::Term;
use super::tape::Var;

/// The moments of some axes, which are kept with extent 1.
#[derive(Clone, Copy)]
pub(crate) struct Moments {
    values: Var,
    pub mean: Var,
    /// The sum of the squared distances from the mean, which are measured in `unit`.
    squares: Var,
    /// A power of two near the largest magnitude, so that a result overflows only if its own value does.
    unit: Var,
    count: Var,
}

impl Var {
    pub fn moments(self, axes: &[usize]) -> Moments {
        let node = self.node();
        let [mean, squares, unit] = [Reduction::MEAN, Reduction::SQUARED_DEVIATIONS, Reduction::UNIT]
            .map(|reduction| Self::leaf(|graph| graph.reduce(reduction, &[node], axes)));
        let count = self.size_of(axes);
        let mean = mean.with_gradient([self], move |g| [(g / count).broadcast(&self.shape())]);
        let plain = Moments { values: self, mean, squares, unit, count };
        let squares = squares.with_gradient([self], move |g| [g * 2.0 / unit * plain.distances()]);
        Moments { squares, ..plain }
    }
}

impl Moments {
    /// The squared distances over `divisor`.
    pub fn variance(self, divisor: Var) -> Var {
        let Self { values, mean, squares, unit, .. } = self;
        let variance = squares / divisor * unit * unit;
        variance.with_gradient([values, divisor], move |g| {
            [g / divisor * 2.0 * (values - mean), -g * (variance / divisor)]
        })
    }

    /// The square root of the variance. Its gradient is 0 where that is.
    pub fn deviation(self, divisor: Var) -> Var {
        let variance = self.squares / divisor;
        let deviation = variance.sqrt() * self.unit;
        deviation.with_gradient([self.values, divisor], move |g| {
            let flat = variance.eq(0);
            let (g, root) = (g.unless(flat, 0.0) / divisor, variance.unless(flat, 1.0).sqrt());
            [g / root * self.distances(), g * -0.5 * (root * self.unit)]
        })
    }

    /// The variance of the population plus `eps`, as a norm wants it.
    pub fn variance_plus(self, eps: Var) -> Var {
        let Self { values, mean, squares, unit, count } = self;
        let spread = (squares * 1.beside(eps).ratio(count) * unit).fma(unit, eps);
        spread.with_gradient([values, eps], move |g| [g / count * 2.0 * (values - mean), g])
    }

    /// Each value's distance from the mean, in units.
    fn distances(self) -> Var {
        let scale = 1.0 / self.unit;
        self.values.fma(scale, -self.mean * scale)
    }
}
