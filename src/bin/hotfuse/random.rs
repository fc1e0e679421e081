//! Seeded random tensors, described as `f32[32,64]`, `f16[8]+`, `i64[8]<100` or `bf16[8,3,9,9]:channels_last`.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use hotfuse::{DType, Device, Spec, Tensor};

use crate::{elements, threads};

/// Whether values repeat.
#[derive(Clone, Copy)]
pub enum Values {
    Distinct,
    /// A run of prime length, repeated. It fills memory at the speed of a copy and lines up with no axis.
    Tiled,
}

const TILE: usize = 262_139;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    RowMajor,
    /// Axis 1 is the innermost.
    ChannelsLast,
    /// The last two axes lie in each other's place.
    Transposed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Random {
    /// Row-major, whatever the order.
    pub dense: Spec,
    positive: bool,
    /// What integers stay below.
    pub limit: Option<u64>,
    order: Order,
    /// Whether the first element lies one element past an aligned address.
    misaligned: bool,
}

impl FromStr for Random {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.split_once('[').and_then(|(dtype, rest)| Some((dtype.trim(), rest.split_once(']')?)));
        let (dtype, (shape, rest)) = parts.context("expected a dtype and a shape, such as `f32[32,64]`")?;
        let dtype = DType::from_name(dtype).with_context(|| {
            let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            format!("`{dtype}` is not one of the dtypes {}", names.join(", "))
        })?;
        let shape = shape.trim().split_terminator(',').map(|extent| {
            extent.trim().parse().ok().with_context(|| format!("`{}` is not a valid extent", extent.trim()))
        });
        let dense = Spec::tensor(dtype, shape.collect::<Result<Vec<_>>>()?)?;

        let mut options = rest.split(':').map(str::trim);
        let range = options.next().unwrap_or("");
        let (sign, limit) = range.split_once('<').map_or((range, None), |(sign, limit)| (sign, Some(limit)));
        let positive = match sign.trim() {
            "+" => true,
            "" => false,
            other => bail!("unexpected `{other}` after the shape"),
        };
        let limit = limit.map(|limit| parse_limit(limit.trim(), dtype, positive)).transpose()?;
        let (mut order, mut misaligned) = (Order::RowMajor, false);
        for option in options {
            match (option, order) {
                ("misaligned", _) => misaligned = true,
                ("channels_last", Order::RowMajor) => order = Order::ChannelsLast,
                ("transposed", Order::RowMajor) => order = Order::Transposed,
                _ => bail!(
                    "unexpected `:{option}`; there are `:channels_last` or `:transposed`, and `:misaligned`"
                ),
            }
        }
        ensure!(order == Order::RowMajor || dense.shape().len() >= 2, "this layout needs at least 2 axes");
        Ok(Self { dense, positive, limit, order, misaligned })
    }
}

fn parse_limit(text: &str, dtype: DType, positive: bool) -> Result<u64> {
    ensure!(!dtype.is_float() && dtype != DType::Bool, "`<` bounds integers, and not {dtype}");
    // Values pass through f64 on their way.
    let bits = (8 * dtype.bytes() - usize::from(dtype.name().starts_with('i'))).min(53);
    let (least, most) = (1 + u64::from(positive), 1_u64 << bits);
    let limit = text.parse().ok().filter(|limit| (least..=most).contains(limit));
    limit.with_context(|| format!("expected a whole number from {least} to {most} after `<`, not `{text}`"))
}

impl Random {
    /// The same, with each extent replaced by `change(shape, axis)`.
    pub fn resized(&self, change: impl Fn(&[usize], usize) -> usize) -> Result<Self> {
        let shape = (0..self.dense.shape().len()).map(|axis| change(self.dense.shape(), axis));
        Ok(Self { dense: Spec::tensor(self.dense.dtype(), shape.collect::<Vec<_>>())?, ..*self })
    }

    pub fn count(&self) -> usize {
        self.dense.shape().iter().product()
    }

    /// The axes, as they lie in memory.
    pub fn axes_from_outermost(&self) -> Vec<usize> {
        let shape = self.dense.shape();
        let mut axes: Vec<_> = (0..shape.len()).collect();
        match self.order {
            Order::RowMajor => {}
            Order::ChannelsLast => axes[1..].rotate_left(1),
            Order::Transposed => axes.swap(shape.len() - 2, shape.len() - 1),
        }
        axes
    }

    fn strides(&self) -> Vec<isize> {
        let shape = self.dense.shape();
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for axis in self.axes_from_outermost().into_iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1).cast_signed();
        }
        strides
    }

    pub fn spec(&self) -> Result<Spec> {
        Ok(self.dense.clone().with_strides(self.strides())?)
    }

    /// The tensor that is called `name`. Its values depend on nothing else, and not on the device.
    pub fn tensor(&self, name: &str, values: Values, device: &Device) -> Result<Tensor> {
        let offset = usize::from(self.misaligned);
        let storage = Tensor::from_fill(device, self.dense.dtype(), [self.count() + offset], |bytes| {
            self.fill(name, values, bytes)
        })?;
        Ok(storage.as_strided(self.dense.shape(), self.strides(), offset as isize)?)
    }

    fn fill(&self, name: &str, values: Values, bytes: &mut [u8]) -> Result<()> {
        let dtype = self.dense.dtype();
        let seed = name.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        let mut generator = fastrand::Rng::with_seed(seed);
        let (tile, rest) = match values {
            Values::Distinct => bytes.split_at_mut(bytes.len()),
            Values::Tiled => bytes.split_at_mut(bytes.len().min(TILE * dtype.bytes())),
        };
        for element in tile.chunks_exact_mut(dtype.bytes()) {
            elements::write(dtype, self.draw(&mut generator), element);
        }
        if rest.is_empty() {
            return Ok(());
        }
        // Threads, because the first touch of each page costs more than the copy.
        let share = threads::share(rest.len(), tile.len());
        threads::map(rest.chunks_mut(share), |part| {
            part.chunks_mut(tile.len()).for_each(|run| run.copy_from_slice(&tile[..run.len()]));
        })?;
        Ok(())
    }

    fn draw(&self, generator: &mut fastrand::Rng) -> f64 {
        match self.dense.dtype() {
            DType::Bool => f64::from(self.positive || generator.bool()),
            _ if let Some(limit) = self.limit => generator.u64(u64::from(self.positive)..limit) as f64,
            dtype if !dtype.is_float() => f64::from(generator.u8(u8::from(self.positive)..10)),
            _ if self.positive => 0.5 + generator.f64(),
            // The Box-Muller transform.
            _ => {
                (-2.0 * (1.0 - generator.f64()).ln()).sqrt() * (std::f64::consts::TAU * generator.f64()).cos()
            }
        }
    }
}
