//! Tensors in the test's own memory, and small helpers for running programs on them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use hotfuse::half::{bf16, f16};
use hotfuse::{Arg, DType, Device, DynFunction, Scalar, Tensor};

/// A dense row-major tensor. Equality is by bits.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Host {
    pub fn from_scalars(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = Scalar>) -> Self {
        let mut bytes = Vec::new();
        for value in values {
            let (int, float) = match value {
                Scalar::Bool(value) => (value.into(), value.into()),
                Scalar::Int(value) => (value, value as f64),
                Scalar::Float(value) => (value as i64, value),
                _ => unreachable!(),
            };
            let bits: u64 = match dtype {
                DType::F16 => f16::from_f32(float as f32).to_bits().into(),
                DType::BF16 => bf16::from_f32(float as f32).to_bits().into(),
                DType::F32 => (float as f32).to_bits().into(),
                DType::F64 => float.to_bits(),
                _ => int as u64,
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
        }
        assert_eq!(bytes.len(), shape.iter().product::<usize>() * dtype.bytes());
        Self { dtype, shape: shape.into(), bytes }
    }

    pub fn from_floats(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        Self::from_scalars(dtype, shape, values.into_iter().map(Scalar::Float))
    }

    /// Uniform in `range`.
    pub fn random(
        dtype: DType,
        shape: &[usize],
        range: std::ops::Range<f64>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let values =
            (0..shape.iter().product()).map(|_: usize| range.start + rng.f64() * (range.end - range.start));
        Self::from_floats(dtype, shape, values)
    }

    /// Whole numbers that are uniform in `range`, and the same in each call.
    pub fn whole_numbers(dtype: DType, shape: &[usize], range: std::ops::Range<i32>) -> Self {
        let mut rng = fastrand::Rng::with_seed(shape[0] as u64);
        Self::from_floats(
            dtype,
            shape,
            (0..shape.iter().product()).map(|_: usize| rng.i32(range.clone()).into()),
        )
    }

    pub fn of(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().into(), bytes: tensor.to_bytes().unwrap() }
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.bytes.chunks(self.dtype.bytes()).map(|bytes| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self.dtype {
                DType::F16 => Scalar::Float(f16::from_bits(bits as u16).into()),
                DType::BF16 => Scalar::Float(bf16::from_bits(bits as u16).into()),
                DType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
                DType::F64 => Scalar::Float(f64::from_bits(bits)),
                DType::I8 => Scalar::Int((bits as i8).into()),
                DType::I16 => Scalar::Int((bits as i16).into()),
                DType::I32 => Scalar::Int((bits as i32).into()),
                _ => Scalar::Int(bits as i64),
            }
        })
    }

    pub fn floats(&self) -> Vec<f64> {
        let float = |value| match value {
            Scalar::Float(value) => value,
            Scalar::Int(value) => value as f64,
            _ => unreachable!(),
        };
        self.scalars().map(float).collect()
    }

    pub fn to(&self, device: &Device) -> Tensor {
        Tensor::from_bytes(device, self.dtype, &self.bytes, &self.shape).unwrap()
    }

    /// The same values on `device`, in half of all calls permuted, stepped, reversed, broadcast or
    /// misaligned. The gaps hold NaN, or all ones.
    pub fn scattered(&self, device: &Device, rng: &mut fastrand::Rng) -> Tensor {
        if self.bytes.is_empty() || rng.bool() {
            return self.to(device);
        }
        let mut order: Vec<usize> = (0..self.shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut first, mut span) = (vec![0; order.len()], rng.usize(..4), 1);
        for axis in order.into_iter().filter(|&axis| !self.repeats_along(axis)) {
            let stride = span * [1, 1, 1, 1, 2][rng.usize(..5)] + usize::from(rng.u8(..6) == 0);
            let reversed = rng.u8(..8) == 0;
            strides[axis] = if reversed { -(stride as isize) } else { stride as isize };
            first += usize::from(reversed) * stride * (self.shape[axis] - 1);
            span = stride * self.shape[axis];
        }
        let size = self.dtype.bytes();
        let mut storage = vec![if self.dtype == DType::Bool { 1 } else { 0xff }; (span + 4) * size];
        for (mut number, element) in self.bytes.chunks(size).enumerate() {
            let mut at = first as isize;
            for (extent, stride) in self.shape.iter().zip(&strides).rev() {
                at += (number % extent) as isize * stride;
                number /= extent;
            }
            storage[at as usize * size..][..size].copy_from_slice(element);
        }
        let storage = Tensor::from_bytes(device, self.dtype, &storage, [span + 4]).unwrap();
        storage.as_strided(&self.shape, strides, first as isize).unwrap()
    }

    fn repeats_along(&self, axis: usize) -> bool {
        let step = self.shape[axis + 1..].iter().product::<usize>() * self.dtype.bytes();
        self.bytes
            .chunks(step * self.shape[axis])
            .all(|block| block.chunks(step).all(|part| *part == block[..step]))
    }
}

/// The distance between neighbouring values of a float dtype at `value`.
pub fn ulp(value: f64, dtype: DType) -> f64 {
    let (digits, least_exponent) = match dtype {
        DType::F16 => (10, -14),
        DType::BF16 => (7, -126),
        DType::F32 => (23, -126),
        _ => (52, -1022),
    };
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    2_f64.powi(exponent.clamp(least_exponent, 1023)) * 2_f64.powi(-digits)
}

/// Runs `program` on tensors in the order that it first reads them.
pub fn run(device: &Device, program: &str, inputs: &[&Host]) -> Vec<Host> {
    try_run(device, program, inputs).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs a program of one output, which is written over its first input.
pub fn run_in_place(device: &Device, program: &str, inputs: &[&Host]) -> Host {
    let tensors: Vec<Tensor> = inputs.iter().map(|input| input.to(device)).collect();
    let args: Vec<Arg> = tensors.iter().map(Arg::from).collect();
    DynFunction::parse(program).unwrap().on(device).call_into(&args, &[(&tensors[0]).into()]).unwrap();
    Host::of(&tensors[0])
}

pub fn try_run(device: &Device, program: &str, inputs: &[&Host]) -> hotfuse::Result<Vec<Host>> {
    let tensors: Vec<Tensor> = inputs.iter().map(|input| input.to(device)).collect();
    let args: Vec<Arg> = tensors.iter().map(Arg::from).collect();
    let outputs = DynFunction::parse(program)?.on(device).call(&args)?;
    // A GPU reports a fault in the data only now.
    device.synchronize()?;
    Ok(outputs.iter().map(Host::of).collect())
}

/// What `check` finds in each item, in order, using every core.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], check: impl Fn(&T) -> Option<R> + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers
            .take_while(|&i| i < items.len())
            .filter_map(|i| Some((i, check(&items[i])?)))
            .collect::<Vec<_>>()
    };
    let mut found: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    found.sort_by_key(|&(i, _)| i);
    found.into_iter().map(|(_, result)| result).collect()
}
