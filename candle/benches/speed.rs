//! Times each operation and a training step beside candle's own, in alternating turns. `cargo bench [-- WORD...]` runs
//! the rows whose names have all the words.

#[path = "../examples/transformer/model.rs"]
mod model;
#[path = "../examples/transformer/setting.rs"]
mod setting;

use std::time::{Duration, Instant};

use candle_core::backprop::GradStore;
use candle_core::{D, DType, Device, Result, Tensor, Var};
use candle_nn::{Optimizer, loss, rotary_emb};
use hotfuse_candle::ops;
use model::{FUSED, PLAIN, Size, Trainer};
use setting::uniform;

const TURNS: usize = 5;
const TURN: Duration = Duration::from_millis(10);
const EPS: f32 = 1e-5;

type Layer = fn(&[Tensor]) -> Result<Tensor>;

struct Operation {
    name: &'static str,
    /// The inputs' shapes, for so many rows of such a width.
    shapes: fn(usize, usize) -> Vec<Vec<usize>>,
    /// How many of the inputs have a gradient.
    trained: usize,
    ours: Layer,
    /// candle's fastest.
    forward: Layer,
    /// candle's fastest that has a gradient, where that is another.
    composite: Option<Layer>,
}

/// Heads of 128 features, in sequences of up to 512.
fn rope_shapes(rows: usize, width: usize) -> Vec<Vec<usize>> {
    let positions = rows.min(512);
    vec![vec![rows / positions, width / 128, positions, 128], vec![positions, 64], vec![positions, 64]]
}

const ROPE: Operation = Operation {
    name: "rope",
    shapes: rope_shapes,
    trained: 1,
    ours: |x| ops::rope(&x[0], &x[1], &x[2]),
    forward: |x| rotary_emb::rope(&x[0], &x[1], &x[2]),
    composite: Some(|x| rotary_emb::rope_slow(&x[0], &x[1], &x[2])),
};

const OPERATIONS: [Operation; 8] = [
    Operation {
        name: "rms_norm",
        shapes: |rows, width| vec![vec![rows, width], vec![width]],
        trained: 2,
        ours: |x| ops::rms_norm(&x[0], &x[1], EPS),
        forward: |x| candle_nn::ops::rms_norm(&x[0], &x[1], EPS),
        composite: Some(|x| candle_nn::ops::rms_norm_slow(&x[0], &x[1], EPS)),
    },
    Operation {
        name: "layer_norm",
        shapes: |rows, width| vec![vec![rows, width], vec![width], vec![width]],
        trained: 3,
        ours: |x| ops::layer_norm(&x[0], &x[1], &x[2], EPS),
        forward: |x| candle_nn::ops::layer_norm(&x[0], &x[1], &x[2], EPS),
        composite: Some(|x| candle_nn::ops::layer_norm_slow(&x[0], &x[1], &x[2], EPS)),
    },
    Operation {
        name: "softmax",
        shapes: |rows, width| vec![vec![rows, width]],
        trained: 1,
        ours: |x| ops::softmax_last_dim(&x[0]),
        forward: |x| candle_nn::ops::softmax_last_dim(&x[0]),
        composite: Some(|x| candle_nn::ops::softmax(&x[0], D::Minus1)),
    },
    ROPE,
    Operation {
        name: "rope_i",
        ours: |x| ops::rope_i(&x[0], &x[1], &x[2]),
        forward: |x| rotary_emb::rope_i(&x[0], &x[1], &x[2]),
        composite: Some(|x| rotary_emb::rope_i_slow(&x[0], &x[1], &x[2])),
        ..ROPE
    },
    Operation {
        name: "swiglu",
        shapes: |rows, width| vec![vec![rows, 2 * width]],
        trained: 1,
        ours: |x| ops::swiglu(&x[0]),
        forward: |x| candle_nn::ops::swiglu(&x[0]),
        composite: None,
    },
    Operation {
        name: "silu_mul",
        shapes: |rows, width| vec![vec![rows, width]; 2],
        trained: 2,
        ours: |x| ops::silu_mul(&x[0], &x[1]),
        forward: |x| x[0].silu()? * &x[1],
        composite: None,
    },
    Operation {
        name: "cross_entropy",
        shapes: |rows, width| vec![vec![rows, width], vec![rows]],
        trained: 1,
        ours: |x| ops::cross_entropy(&x[0], &x[1]),
        forward: |x| loss::cross_entropy(&x[0], &x[1]),
        composite: None,
    },
];

struct Bench {
    device: Device,
    words: Vec<String>,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.words.iter().all(|word| name.contains(word))
    }

    /// Prints the time of a call in each side's best turn. A turn ends when the device has finished.
    fn compare(&self, name: &str, mut sides: [&mut dyn FnMut() -> Result<()>; 2]) -> Result<()> {
        if !self.wants(name) {
            return Ok(());
        }
        let turn = |side: &mut dyn FnMut() -> Result<()>, calls: u32| -> Result<Duration> {
            let start = Instant::now();
            (0..calls).try_for_each(|_| side())?;
            self.device.synchronize()?;
            Ok(start.elapsed() / calls)
        };
        let (mut calls, mut best) = ([1; 2], [Duration::MAX; 2]);
        for side in &mut sides {
            turn(side, 1)?;
        }
        for _ in 0..=TURNS {
            for (number, side) in sides.iter_mut().enumerate() {
                best[number] = best[number].min(turn(side, calls[number])?);
                calls[number] = TURN.div_duration_f64(best[number]).ceil() as u32;
            }
        }
        let [theirs, ours] = best.map(|time| time.as_secs_f64() * 1e6);
        println!("{name:48} {theirs:12.1} {ours:12.1} {:8.2}", theirs / ours);
        Ok(())
    }

    fn operation(&self, operation: &Operation, dtype: DType, (rows, width): (usize, usize)) -> Result<()> {
        let name = |pass| format!("{} {} {rows}x{width} {pass}", operation.name, dtype.as_str());
        let [forward, both] = ["forward", "with backward"].map(name);
        if !self.wants(&forward) && !self.wants(&both) {
            return Ok(());
        }
        let input = |(number, shape): (usize, Vec<usize>)| match (operation.name, number) {
            ("cross_entropy", 1) => {
                Tensor::from_iter((0..rows).map(|row| (row * 7 % width) as u32), &self.device)
            }
            _ => uniform(shape, number as u64, &self.device)?.to_dtype(dtype),
        };
        let mut x: Vec<_> =
            (operation.shapes)(rows, width).into_iter().enumerate().map(input).collect::<Result<_>>()?;
        let [theirs, ours] = [operation.forward, operation.ours];
        self.compare(&forward, [&mut || theirs(&x).map(drop), &mut || ours(&x).map(drop)])?;

        for trained in &mut x[..operation.trained] {
            *trained = Var::from_tensor(trained)?.into_inner();
        }
        let theirs = operation.composite.unwrap_or(theirs);
        self.compare(
            &both,
            [&mut || theirs(&x)?.backward().map(drop), &mut || ours(&x)?.backward().map(drop)],
        )
    }

    /// Over the norms and matrices of twelve blocks.
    fn optimizer(&self, dtype: DType, width: usize) -> Result<()> {
        let name = format!("adamw {} 48 of {width}x{width}, 24 of {width}", dtype.as_str());
        if !self.wants(&name) {
            return Ok(());
        }
        let (mut vars, mut gradients) = (Vec::new(), GradStore::default());
        for (shape, count) in [(&[width, width][..], 48), (&[width], 24)] {
            let values = uniform(shape, 0, &self.device)?.to_dtype(dtype)?;
            for _ in 0..count {
                let var = Var::from_tensor(&values)?;
                gradients.insert(&var, values.copy()?);
                vars.push(var);
            }
        }
        let mut theirs = candle_nn::AdamW::new_lr(vars.clone(), 1e-4)?;
        let mut ours = hotfuse_candle::AdamW::new_lr(vars, 1e-4)?;
        self.compare(&name, [&mut || theirs.step(&gradients), &mut || ours.step(&gradients)])
    }

    fn training(&self, dtype: DType, size: Size) -> Result<()> {
        let name = format!("training {} step", dtype.as_str());
        if !self.wants(&name) {
            return Ok(());
        }
        println!("{size:?}");
        let mut theirs = Trainer::<candle_nn::AdamW>::new(PLAIN, size, 1e-4, dtype, &self.device)?;
        let mut ours = Trainer::<hotfuse_candle::AdamW>::new(FUSED, size, 1e-4, dtype, &self.device)?;
        self.compare(&name, [&mut || theirs.step().map(drop), &mut || ours.step().map(drop)])
    }
}

/// By default the driver unmaps free memory at each synchronisation, which costs candle's many temporaries most.
#[cfg(feature = "cuda")]
fn keep_freed_memory(gpu: &candle_core::CudaDevice) -> Result<()> {
    use candle_core::cuda::WrapErr;
    use candle_core::cuda::cudarc::driver::sys;

    let (mut pool, mut bytes) = (std::ptr::null_mut(), u64::MAX);
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device is open, and the attribute is a `u64`.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, gpu.cuda_stream().context().cu_device()).result().w()?;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast()).result().w()
    }
}

fn main() -> Result<()> {
    let words = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let bench = Bench { device: setting::device()?, words };
    #[cfg(feature = "cuda")]
    if let Device::Cuda(gpu) = &bench.device {
        keep_freed_memory(gpu)?;
    }
    let is_cpu = bench.device.is_cpu();
    let (rows, width) = if is_cpu { (1024, 1024) } else { (4096, 4096) };
    let model = match is_cpu {
        true => Size { vocabulary: 2048, width: 256, heads: 4, blocks: 4, positions: 128, batch: 4 },
        false => Size { vocabulary: 16384, width: 768, heads: 12, blocks: 6, positions: 512, batch: 8 },
    };

    println!(
        "{:48} {:>12} {:>12} {:>8}",
        format!("{:?}", bench.device.location()),
        "candle µs",
        "hotfuse µs",
        "ratio"
    );
    for dtype in [DType::F32, DType::BF16] {
        for operation in &OPERATIONS {
            bench.operation(operation, dtype, (rows, width))?;
            bench.operation(operation, dtype, (1, width))?;
        }
        bench.optimizer(dtype, width / 4)?;
        // candle has no bf16 matrix product on the CPU.
        if dtype == DType::F32 || !is_cpu {
            bench.training(dtype, model)?;
        }
    }
    Ok(())
}
