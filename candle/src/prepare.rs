//! Prepares calls for the layouts of candle's tensors.

use std::iter::zip;
use std::sync::Arc;

use candle_core::{DType, Error, Result, Shape, Tensor, bail};
use hotfuse::{DeviceId, DynFunction, PrepareOptions, Prepared, Spec};
use parking_lot::RwLock;

use crate::input::Value;
use crate::memory::span;
use crate::place::Place;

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

fn candles_dtype(dtype: hotfuse::DType) -> Option<DType> {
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

/// After the first call with these layouts, this is a look-up in the device's cache.
pub(crate) fn prepare(
    function: &DynFunction,
    inputs: &[Value<&Tensor>],
    place: &Place,
    options: PrepareOptions,
) -> Result<Prepared> {
    let describe = |input: &Value<&Tensor>| match input {
        Value::Tensor(tensor) => spec(tensor),
        Value::Scalar(scalar) => Ok(Spec::scalar(scalar.dtype())),
    };
    let specs = inputs.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let device = match place.id() {
        DeviceId::Cuda(ordinal) => hotfuse::Device::cuda(ordinal),
        _ => hotfuse::Device::cpu(),
    };
    let options = options.stream(place.stream());
    device.and_then(|device| function.prepare_with(&device, &specs, &options)).map_err(Error::wrap)
}

/// A prepared call with new outputs, described in candle's terms so that a run converts nothing.
#[derive(Debug)]
pub(crate) struct Call {
    pub prepared: Prepared,
    pub outputs: Vec<(DType, Shape)>,
    /// The [`span`] of each input tensor.
    pub spans: Vec<usize>,
    device: DeviceId,
    inputs: Vec<Expected>,
}

#[derive(Debug)]
enum Expected {
    /// With each axis's extent and stride.
    Tensor(DType, Vec<(usize, usize)>),
    Scalar(hotfuse::DType),
}

impl Call {
    fn new(function: &DynFunction, inputs: &[Value<&Tensor>], place: &Place) -> Result<Self> {
        let prepared = prepare(function, inputs, place, PrepareOptions::new().row_major())?;
        let output = |(number, spec): (usize, &Spec)| match candles_dtype(spec.dtype()) {
            Some(dtype) => Ok((dtype, Shape::from(spec.shape()))),
            None => bail!("output {number} is {spec}, and candle has no tensors of that dtype"),
        };
        let input = |input: &Value<&Tensor>| match input {
            Value::Tensor(x) => {
                Expected::Tensor(x.dtype(), zip(x.dims().to_vec(), x.stride().to_vec()).collect())
            }
            Value::Scalar(scalar) => Expected::Scalar(scalar.dtype()),
        };
        let outputs = prepared.outputs().iter().enumerate().map(output).collect::<Result<_>>()?;
        let spans = inputs.iter().filter_map(Value::tensor).map(span).collect();
        Ok(Self { prepared, outputs, spans, device: place.id(), inputs: inputs.iter().map(input).collect() })
    }

    #[inline(always)]
    fn fits(&self, inputs: &[Value<&Tensor>], device: DeviceId) -> bool {
        if (self.device, self.inputs.len()) != (device, inputs.len()) {
            return false;
        }
        for (expected, input) in self.inputs.iter().zip(inputs) {
            if !expected.admits(input) {
                return false;
            }
        }
        true
    }
}

impl Expected {
    #[inline(always)]
    fn admits(&self, input: &Value<&Tensor>) -> bool {
        match (self, input) {
            (Self::Tensor(dtype, axes), Value::Tensor(tensor)) => {
                let (extents, strides) = (tensor.dims(), tensor.stride());
                let agrees = |axis: usize| {
                    let (extent, stride) = axes[axis];
                    extents[axis] == extent && (strides[axis] == stride || extent == 1)
                };
                (*dtype, axes.len(), axes.len()) == (tensor.dtype(), extents.len(), strides.len())
                    && (0..axes.len()).all(agrees)
            }
            (Self::Scalar(dtype), Value::Scalar(scalar)) => *dtype == scalar.dtype(),
            _ => false,
        }
    }
}

/// One function's latest calls with new outputs. To describe and hash a call takes longer than a small one runs.
#[derive(Debug, Default)]
pub(crate) struct Recent(RwLock<Vec<Arc<Call>>>);

impl Recent {
    #[inline(always)]
    pub fn find(
        &self,
        function: &DynFunction,
        inputs: &[Value<&Tensor>],
        place: &Place,
    ) -> Result<Arc<Call>> {
        let device = place.id();
        for call in self.0.read().iter() {
            if call.fits(inputs, device) {
                return Ok(call.clone());
            }
        }
        self.add(function, inputs, place)
    }

    #[cold]
    fn add(&self, function: &DynFunction, inputs: &[Value<&Tensor>], place: &Place) -> Result<Arc<Call>> {
        let call = Arc::new(Call::new(function, inputs, place)?);
        let mut recent = self.0.write();
        recent.truncate(RECENT_CALLS - 1);
        recent.insert(0, call.clone());
        Ok(call)
    }
}
