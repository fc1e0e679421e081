//! NumPy's `.npy` format, versions 1 to 3, in either byte order and either axis order.

use std::io::{self, BufReader, Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use hotfuse::{DType, Device, Spec, Tensor};
use py_literal::Value;

use super::Source;

pub const MAGIC: &[u8] = b"\x93NUMPY";
pub const PICKLED: &str =
    "this is pickled data, which is never loaded; save plain arrays with `numpy.save` or with safetensors";

/// The longest header that NumPy itself reads.
const MAX_HEADER: usize = 10_000;

/// NumPy's type codes, less the byte order.
const CODES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

pub struct File<R> {
    pub file: R,
    pub size: u64,
}

impl<R: Read + Seek> Source for File<R> {
    fn names(&self) -> Vec<String> {
        vec![String::new()]
    }

    fn spec(&mut self, _: &str) -> Result<Spec> {
        self.file.rewind()?;
        Ok(Stored::read(&mut self.file, self.size)?.spec)
    }

    fn read(&mut self, _: &str, device: &Device) -> Result<Tensor> {
        self.file.rewind()?;
        Stored::read(&mut self.file, self.size)?.data(&mut self.file, device)
    }
}

/// What a file says about its array.
pub struct Stored {
    pub spec: Spec,
    big_endian: bool,
    fortran_order: bool,
}

impl Stored {
    /// Reads up to the data, from a file of `size` bytes.
    pub fn read(from: &mut impl Read, size: u64) -> Result<Self> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            from.read_exact(&mut bytes).map(|()| bytes).context("its header is cut short or unreadable")
        };
        let start = take(MAGIC.len() + 2)?;
        let length_bytes = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => bail!("version {major}.{minor} of the .npy format is not supported"),
            _ => bail!("it is not a NumPy array"),
        };
        let length =
            take(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(length <= MAX_HEADER, "its header takes {length} bytes, and the limit is {MAX_HEADER}");
        let stored = Self::parse(&String::from_utf8_lossy(&take(length)?))?;
        let (spec, there) = (&stored.spec, size.saturating_sub((start.len() + length_bytes + length) as u64));
        let needed = spec.bytes() as u64;
        ensure!(needed <= there, "it is cut short: {spec} takes {needed} bytes, and {there} are there");
        Ok(stored)
    }

    fn parse(text: &str) -> Result<Self> {
        const DAMAGED: &str = "its header is damaged";
        // The literal parser backtracks, in time exponential in the nesting. A plain array has two brackets.
        ensure!(!text.contains('['), "structured dtypes are not supported; save each field as an array");
        ensure!(text.matches(['(', '{']).count() <= 2, DAMAGED);
        // Python 2 wrote long integers as `3L`.
        let text = text.replace("L,", ",").replace("L)", ")");
        let dictionary: Value = text.trim().parse().ok().context(DAMAGED)?;
        let entries = dictionary.as_dict().filter(|entries| entries.len() == 3).context(DAMAGED)?;
        let entry = |name: &str| {
            entries
                .iter()
                .find(|(key, _)| key.as_string().is_some_and(|key| key == name))
                .map(|(_, value)| value)
        };
        let descr = entry("descr").and_then(Value::as_string).context(DAMAGED)?;
        let fortran_order = entry("fortran_order").and_then(Value::as_boolean).context(DAMAGED)?;
        let shape = entry("shape").and_then(Value::as_tuple).context(DAMAGED)?;
        let shape =
            shape.iter().map(|extent| usize::try_from(extent.as_integer()?).ok()).collect::<Option<Vec<_>>>();
        let shape = shape.context("its shape has an extent that is negative, too large or no integer")?;

        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        ensure!(!code.starts_with('O'), PICKLED);
        let &(_, dtype) = CODES.iter().find(|(known, _)| *known == code).with_context(|| {
            format!("its dtype, {} (`{}`), is not supported", dtype_name(code), descr.escape_debug())
        })?;
        Ok(Self { spec: Spec::tensor(dtype, shape)?, big_endian: descr.starts_with('>'), fortran_order })
    }

    /// Reads the data. Every layout becomes the plain one, so that it gives the plain file's very bits.
    pub fn data(self, mut from: impl Read, device: &Device) -> Result<Tensor> {
        let Self { spec, big_endian, fortran_order } = self;
        Tensor::from_fill(device, spec.dtype(), spec.shape(), |bytes| {
            if fortran_order { read_column_major(from, &spec, bytes) } else { from.read_exact(bytes) }
                .context("its data is cut short or damaged")?;
            if big_endian {
                bytes.chunks_exact_mut(spec.dtype().bytes()).for_each(<[u8]>::reverse);
            }
            Ok(())
        })
    }
}

/// What NumPy calls a dtype that we lack.
fn dtype_name(code: &str) -> String {
    let bits = code.get(1..).and_then(|bytes| bytes.parse::<u8>().ok()).map(|bytes| u32::from(bytes) * 8);
    match (code.chars().next(), bits) {
        (Some('i'), Some(bits)) => format!("int{bits}"),
        (Some('u'), Some(bits)) => format!("uint{bits}"),
        (Some('f'), Some(bits)) => format!("float{bits}"),
        (Some('c'), Some(bits)) => format!("complex{bits}"),
        (Some('V'), Some(16)) => "void16, which is how NumPy saves bfloat16 (use .safetensors)".to_owned(),
        (Some('V'), _) => "void".to_owned(),
        (Some('U' | 'S'), _) => "a string".to_owned(),
        (Some('M'), _) => "datetime64".to_owned(),
        (Some('m'), _) => "timedelta64".to_owned(),
        _ => "unknown".to_owned(),
    }
}

/// Reads elements whose first axis varies fastest, each into its row-major place.
fn read_column_major(from: impl Read, spec: &Spec, bytes: &mut [u8]) -> io::Result<()> {
    let (mut from, size) = (BufReader::new(from), spec.dtype().bytes());
    let mut indices = vec![0; spec.shape().len()];
    let mut at = 0;
    for _ in 0..bytes.len() / size {
        from.read_exact(&mut bytes[at * size..][..size])?;
        for ((index, &extent), stride) in indices.iter_mut().zip(spec.shape()).zip(spec.strides()) {
            *index += 1;
            at += stride.unsigned_abs();
            if *index < extent {
                break;
            }
            at -= std::mem::take(index) * stride.unsigned_abs();
        }
    }
    Ok(())
}

pub fn write(to: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let (code, _) = CODES.iter().find(|(_, known)| *known == dtype).with_context(|| {
        format!("NumPy has no {dtype}; write a .safetensors file, or end the program with `cast(y, f32)`")
    })?;
    let shape: String = tensor.shape().iter().map(|extent| format!("{extent},")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Spaces and a newline pad the header so that the data starts at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(64) - before;
    to.write_all(MAGIC)?;
    to.write_all(&[1, 0])?;
    to.write_all(&u16::try_from(length)?.to_le_bytes())?;
    writeln!(to, "{text:width$}", width = length - 1)?;
    Ok(tensor.with_bytes(|bytes| to.write_all(bytes))??)
}
