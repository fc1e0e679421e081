//! The `.safetensors` format. The library handles the header; the data is streamed, so that one tensor of a
//! large checkpoint costs only its own size.

use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use hotfuse::{DType, Device, Spec, Tensor};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::Source;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const DTYPES: [(Dtype, DType); 16] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F8_E4M3, DType::F8E4M3),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E8M0, DType::F8E8M0),
];

/// The format has no magic number: it starts with a length and then a JSON object.
pub fn starts(file: &[u8]) -> bool {
    file.get(8) == Some(&b'{')
}

pub struct File<R> {
    file: R,
    metadata: Metadata,
    data_start: u64,
}

impl<R: Read + Seek> File<R> {
    pub fn open(mut file: R, size: u64) -> Result<Self> {
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= size - 8, "it is cut short: its header claims {length} of the file's {size} bytes");
        ensure!(length <= MAX_HEADER, "its header takes {length} bytes, and the limit is {MAX_HEADER}");
        let metadata: Metadata =
            serde_json::from_reader(file.by_ref().take(length)).context("its header is damaged")?;
        let data_start = 8 + length;
        let (claimed, there) = (metadata.data_len() as u64, size - data_start);
        let fault = if claimed > there { "cut short" } else { "damaged" };
        ensure!(
            claimed == there,
            "it is {fault}: its header claims {claimed} bytes of data, and {there} are there"
        );
        Ok(Self { file, metadata, data_start })
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.metadata.info(name).context("there is no such tensor")
    }
}

impl<R: Read + Seek> Source for File<R> {
    fn names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }

    fn spec(&mut self, name: &str) -> Result<Spec> {
        let info = self.info(name)?;
        let found = DTYPES.iter().find(|(theirs, _)| *theirs == info.dtype);
        let &(_, dtype) = found.with_context(|| format!("its dtype, {}, is not supported", info.dtype))?;
        Ok(Spec::tensor(dtype, &info.shape)?)
    }

    fn read(&mut self, name: &str, device: &Device) -> Result<Tensor> {
        let spec = self.spec(name)?;
        let start = self.data_start + self.info(name)?.data_offsets.0 as u64;
        self.file.seek(SeekFrom::Start(start))?;
        Tensor::from_fill(device, spec.dtype(), spec.shape(), |bytes| Ok(self.file.read_exact(bytes)?))
    }
}

pub fn write(to: &mut impl Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    // With the widest elements first, each tensor is aligned for readers that map the file.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().bytes()));
    let mut infos = Vec::new();
    let mut start = 0;
    for (name, tensor) in &tensors {
        let found = DTYPES.iter().find(|(_, ours)| *ours == tensor.dtype());
        let &(dtype, _) = found.with_context(|| format!("safetensors has no {}", tensor.dtype()))?;
        let data_offsets = (start, start + tensor.spec().bytes());
        infos.push((name.to_string(), TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets }));
        start = data_offsets.1;
    }
    let mut header = serde_json::to_vec(&Metadata::new(None, infos)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    to.write_all(&(header.len() as u64).to_le_bytes())?;
    to.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| Ok(tensor.with_bytes(|bytes| to.write_all(bytes))??))
}
