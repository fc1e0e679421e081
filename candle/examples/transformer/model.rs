//! A small decoder, whose layers between the matrix products are either candle's or fused ones.

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{Optimizer, ParamsAdamW};
use hotfuse_candle::{Function, fuse, ops};

use crate::setting::uniform;

const EPS: f32 = 1e-5;

pub struct Layers {
    rms_norm: fn(&Tensor, &Tensor, f32) -> Result<Tensor>,
    layer_norm: fn(&Tensor, &Tensor, &Tensor, f32) -> Result<Tensor>,
    rope: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
    /// Takes the scores, their scale and the mask.
    attend: fn(&Tensor, f64, &Tensor) -> Result<Tensor>,
    silu_mul: fn(&Tensor, &Tensor) -> Result<Tensor>,
    cross_entropy: fn(&Tensor, &Tensor) -> Result<Tensor>,
}

/// candle's fused kernels have no gradients, so training takes its composite layers.
pub const PLAIN: Layers = Layers {
    rms_norm: candle_nn::ops::rms_norm_slow,
    layer_norm: candle_nn::ops::layer_norm_slow,
    rope: candle_nn::rotary_emb::rope_slow,
    attend: |scores, scale, mask| candle_nn::ops::softmax(&(scores * scale)?.broadcast_add(mask)?, 3),
    silu_mul: |gate, up| gate.silu()? * up,
    cross_entropy: candle_nn::loss::cross_entropy,
};

pub const FUSED: Layers = Layers {
    rms_norm: ops::rms_norm,
    layer_norm: ops::layer_norm,
    rope: ops::rope,
    attend: |scores, scale, mask| {
        // A layer of one's own is one line, and its backward pass is fused too.
        static ATTEND: LazyLock<Function<3, 1>> =
            LazyLock::new(|| fuse(|[scores, scale, mask]| (scores * scale + mask).softmax(-1, ())));
        ATTEND.call([scores, &scale, mask]).map(|[weights]| weights)
    },
    silu_mul: ops::silu_mul,
    cross_entropy: ops::cross_entropy,
};

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub vocabulary: usize,
    pub width: usize,
    pub heads: usize,
    pub blocks: usize,
    pub positions: usize,
    pub batch: usize,
}

struct Block {
    norms: [Var; 2],
    /// The queries', the keys', the values' and the output's.
    attention: [Var; 4],
    /// The gate's, the one up and the one down.
    feed_forward: [Var; 3],
}

pub struct Trainer<O> {
    layers: Layers,
    size: Size,
    embedding: Var,
    blocks: Vec<Block>,
    last_norm: [Var; 2],
    head: Var,
    angles: [Tensor; 2],
    mask: Tensor,
    optimizer: O,
    rng: fastrand::Rng,
}

impl<O: Optimizer<Config = ParamsAdamW>> Trainer<O> {
    /// Trainers of one size start with the same weights, and see the same batches.
    pub fn new(layers: Layers, size: Size, lr: f64, dtype: DType, device: &Device) -> Result<Self> {
        let Size { vocabulary, width, heads, positions, .. } = size;
        let mut vars = Vec::new();
        // Uniform within `spread` of `centre`.
        let mut var = |shape: &[usize], centre: f64, spread: f64| {
            let values = uniform(shape, vars.len() as u64, device)?.affine(spread, centre)?;
            Var::from_tensor(&values.to_dtype(dtype)?).inspect(|var| vars.push(var.clone()))
        };
        let spread = (width as f64).powf(-0.5);
        let mut blocks = Vec::new();
        for _ in 0..size.blocks {
            let norms = [var(&[width], 1.0, 0.0)?, var(&[width], 1.0, 0.0)?];
            let mut matrix = |rows, columns| var(&[rows * width, columns * width], 0.0, spread);
            let attention = [matrix(1, 1)?, matrix(1, 1)?, matrix(1, 1)?, matrix(1, 1)?];
            blocks.push(Block {
                norms,
                attention,
                feed_forward: [matrix(1, 3)?, matrix(1, 3)?, matrix(3, 1)?],
            });
        }
        let (embedding, head) =
            (var(&[vocabulary, width], 0.0, 1.0)?, var(&[width, vocabulary], 0.0, spread)?);
        let last_norm = [var(&[width], 1.0, 0.0)?, var(&[width], 0.0, 0.0)?];

        let pairs = width / heads / 2;
        let table = |columns: usize, value: &dyn Fn(f32, f32) -> f32| {
            let values =
                (0..positions * columns).map(|at| value((at / columns) as f32, (at % columns) as f32));
            Tensor::from_vec(values.collect(), (positions, columns), device)?.to_dtype(dtype)
        };
        let angle = |position: f32, pair: f32| position * 1e4_f32.powf(-pair / pairs as f32);
        let angles = [
            table(pairs, &|at, pair| angle(at, pair).cos())?,
            table(pairs, &|at, pair| angle(at, pair).sin())?,
        ];
        let mask = table(positions, &|query, key| if key > query { f32::NEG_INFINITY } else { 0.0 })?;
        let (optimizer, rng) =
            (O::new(vars, ParamsAdamW { lr, ..Default::default() })?, fastrand::Rng::with_seed(0));
        Ok(Self { layers, size, embedding, blocks, last_norm, head, angles, mask, optimizer, rng })
    }

    /// Learns from one batch, whose sequences count on from a random token in steps of 1 or 2. Gives the loss.
    pub fn step(&mut self) -> Result<f32> {
        let Size { vocabulary, positions, batch, .. } = self.size;
        let counts: Vec<_> =
            (0..batch).map(|_| (self.rng.usize(..vocabulary), self.rng.usize(1..=2))).collect();
        let tokens = |shift: usize| {
            let count = |&(start, step)| {
                (shift..positions + shift).map(move |at| ((start + at * step) % vocabulary) as u32)
            };
            Tensor::from_iter(counts.iter().flat_map(count), self.head.device())
        };
        let loss = (self.layers.cross_entropy)(&self.logits(&tokens(0)?)?, &tokens(1)?)?;
        self.optimizer.backward_step(&loss)?;
        loss.to_dtype(DType::F32)?.to_scalar()
    }

    fn logits(&self, tokens: &Tensor) -> Result<Tensor> {
        let Layers { rms_norm, layer_norm, silu_mul, .. } = self.layers;
        let mut x = self.embedding.index_select(tokens, 0)?;
        for Block { norms, attention, feed_forward: [gate, up, down] } in &self.blocks {
            x = (self.attention(&rms_norm(&x, &norms[0], EPS)?, attention)? + x)?;
            let normed = rms_norm(&x, &norms[1], EPS)?;
            x = (silu_mul(&normed.matmul(gate)?, &normed.matmul(up)?)?.matmul(down)? + x)?;
        }
        layer_norm(&x, &self.last_norm[0], &self.last_norm[1], EPS)?.matmul(&self.head)
    }

    fn attention(&self, x: &Tensor, [queries, keys, values, out]: &[Var; 4]) -> Result<Tensor> {
        let (Size { width, heads, positions, batch, .. }, [cos, sin]) = (self.size, &self.angles);
        let project =
            |weight: &Var| x.matmul(weight)?.reshape((batch, positions, heads, ()))?.transpose(1, 2);
        let rotated = |weight: &Var| (self.layers.rope)(&project(weight)?, cos, sin);
        let scores = rotated(queries)?.matmul(&rotated(keys)?.t()?)?;
        let weights = (self.layers.attend)(&scores, ((width / heads) as f64).powf(-0.5), &self.mask)?;
        weights.matmul(&project(values)?.contiguous()?)?.transpose(1, 2)?.reshape(x.shape())?.matmul(out)
    }
}
