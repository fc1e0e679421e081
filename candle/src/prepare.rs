//! Prepares calls for the layouts of candle's tensors.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock};

use candle_core::{DType, Device, DeviceLocation, Error, Result, Tensor, bail};
use hotfuse::{DeviceId, DynFunction, PrepareOptions, Prepared, Spec, Stream};

use crate::input::Value;
use crate::memory;

/// The dtypes that both have. candle keeps a bool in a `U8`.
const DTYPES: [(DType, hotfuse::DType); 11] = [
    (DType::F32, hotfuse::DType::F32),
    (DType::BF16, hotfuse::DType::BF16),
    (DType::F16, hotfuse::DType::F16),
    (DType::F64, hotfuse::DType::F64),
    (DType::F8E4M3, hotfuse::DType::F8E4M3),
    (DType::U8, hotfuse::DType::U8),
    (DType::U8, hotfuse::DType::Bool),
    (DType::U32, hotfuse::DType::U32),
    (DType::I16, hotfuse::DType::I16),
    (DType::I32, hotfuse::DType::I32),
    (DType::I64, hotfuse::DType::I64),
];

/// A model has a few layouts for each of its layers, such as those of queries and of keys.
const RECENT_CALLS: usize = 8;

pub(crate) fn candles_dtype(dtype: hotfuse::DType) -> Option<DType> {
    DTYPES.iter().find(|(_, ours)| *ours == dtype).map(|&(theirs, _)| theirs)
}

fn our_dtype(dtype: DType) -> Option<hotfuse::DType> {
    DTYPES.iter().find(|(theirs, _)| *theirs == dtype).map(|&(_, ours)| ours)
}

pub(crate) fn spec(tensor: &Tensor) -> Result<Spec> {
    let Some(dtype) = our_dtype(tensor.dtype()) else {
        bail!("hotfuse has no tensors of {}", tensor.dtype().as_str())
    };
    let strides: Vec<isize> = tensor.stride().iter().map(|&stride| stride as isize).collect();
    Spec::tensor(dtype, tensor.dims()).and_then(|spec| spec.with_strides(strides)).map_err(Error::wrap)
}

/// The device that all of a call's tensors are on, and its stream.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub device: &'a Device,
    pub stream: Stream,
}

impl<'a> Place<'a> {
    pub fn of(tensors: impl Iterator<Item = &'a Tensor>) -> Result<Self> {
        let mut devices = tensors.map(Tensor::device);
        let Some(device) = devices.next() else {
            bail!("a fused call needs a tensor, whose device it runs on")
        };
        if let Some(other) = devices.find(|other| !other.same_device(device)) {
            let (lhs, rhs) = (device.location(), other.location());
            return Err(Error::DeviceMismatchBinaryOp { lhs, rhs, op: "a fused call" }.bt());
        }
        let stream = match device {
            Device::Cpu => Stream::default(),
            // SAFETY: cudarc's context is the primary one, and `device` keeps its stream alive.
            #[cfg(feature = "cuda")]
            Device::Cuda(gpu) => unsafe { Stream::from_raw(gpu.cuda_stream().cu_stream().cast()) },
            _ => return Err(memory::unsupported(device)),
        };
        Ok(Self { device, stream })
    }

    fn id(self) -> DeviceId {
        match self.device.location() {
            DeviceLocation::Cuda { gpu_id } => DeviceId::Cuda(gpu_id),
            _ => DeviceId::Cpu,
        }
    }

    /// After the first call with these layouts, this is a look-up in the device's cache.
    pub fn prepare(
        self,
        function: &DynFunction,
        inputs: &[Value<&Tensor>],
        options: PrepareOptions,
    ) -> Result<Prepared> {
        let describe = |input: &Value<&Tensor>| match input {
            Value::Tensor(tensor) => spec(tensor),
            Value::Scalar(scalar) => Ok(Spec::scalar(scalar.dtype())),
        };
        let specs = inputs.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let device = match self.id() {
            DeviceId::Cuda(ordinal) => hotfuse::Device::cuda(ordinal),
            _ => hotfuse::Device::cpu(),
        };
        let options = options.stream(self.stream);
        device.and_then(|device| function.prepare_with(&device, &specs, &options)).map_err(Error::wrap)
    }
}

/// One function's latest calls with new outputs. To describe and hash a call takes longer than a small one runs.
#[derive(Debug, Default)]
pub(crate) struct Recent(RwLock<VecDeque<Arc<Prepared>>>);

impl Recent {
    pub fn prepare(
        &self,
        function: &DynFunction,
        inputs: &[Value<&Tensor>],
        place: Place,
    ) -> Result<Arc<Prepared>> {
        let fits = |prepared: &&Arc<Prepared>| {
            let specs = prepared.inputs();
            specs.len() == inputs.len()
                && specs.iter().zip(inputs).all(describes)
                && prepared.device().id() == place.id()
        };
        if let Some(prepared) = self.0.read().unwrap_or_else(PoisonError::into_inner).iter().find(fits) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(place.prepare(function, inputs, PrepareOptions::new().row_major())?);
        let mut recent = self.0.write().unwrap_or_else(PoisonError::into_inner);
        recent.truncate(RECENT_CALLS - 1);
        recent.push_front(prepared.clone());
        Ok(prepared)
    }
}

fn describes((spec, input): (&Spec, &Value<&Tensor>)) -> bool {
    match input {
        Value::Scalar(scalar) => spec.is_scalar() && spec.dtype() == scalar.dtype(),
        Value::Tensor(tensor) => {
            let mut axes =
                spec.shape().iter().zip(spec.strides()).zip(tensor.dims().iter().zip(tensor.stride()));
            !spec.is_scalar()
                && spec.shape().len() == tensor.rank()
                && axes.all(|(ours, theirs)| {
                    ours.0 == theirs.0 && (*ours.1 as usize == *theirs.1 || *ours.0 == 1)
                })
                && Some(spec.dtype()) == our_dtype(tensor.dtype())
        }
    }
}
