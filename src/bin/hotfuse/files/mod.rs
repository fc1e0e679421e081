//! Tensor files: `.npy`, `.npz` and `.safetensors`. Only the tensors that are asked for are read.

mod draft;
mod npy;
mod npz;
mod safetensors;
mod write;

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, bail};
use hotfuse::{Device, Spec, Tensor};

pub use self::write::Destination;

/// The tensors of one file.
pub trait Source {
    /// Their names. The one tensor of a `.npy` file has the empty name.
    fn names(&self) -> Vec<String>;

    /// The dtype and shape of one, with none of its data read.
    fn spec(&mut self, name: &str) -> Result<Spec>;

    /// One tensor, row-major. On the host it is read straight into its own memory.
    fn read(&mut self, name: &str, device: &Device) -> Result<Tensor>;
}

/// Opens a file by what it starts with, since `np.save` and `torch.save` write under any name.
pub fn open<'a>(mut file: impl Read + Seek + 'a) -> Result<Box<dyn Source + 'a>> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut start = Vec::new();
    file.by_ref().take(32).read_to_end(&mut start)?;
    file.rewind()?;
    Ok(match start.as_slice() {
        [] => bail!("the file is empty"),
        _ if start.starts_with(npy::MAGIC) => Box::new(npy::File { file, size }),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] if !safetensors::starts(&start) => {
            Box::new(npz::File::open(file, size)?)
        }
        _ if safetensors::starts(&start) => Box::new(safetensors::File::open(file, size)?),
        [0x80, 2..=5, ..] => bail!(npy::PICKLED),
        _ if start.starts_with(b"version https://git-lfs") => {
            bail!("this is a Git LFS pointer, and `git lfs pull` fetches the data that it stands for")
        }
        _ => bail!("this is not a .npy, .npz or .safetensors file, or it is cut short"),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use hotfuse::DType;

    use super::*;

    fn random_tensor(random: &mut fastrand::Rng) -> Tensor {
        let numpy_has = |dtype: &&DType| !matches!(dtype.name().get(..2), Some("bf" | "f8"));
        let dtype = *random.choice(DType::ALL).filter(numpy_has).unwrap_or(&DType::F32);
        let shape: Vec<_> = (0..random.usize(..4)).map(|_| random.usize(..5)).collect();
        let bytes: Vec<_> =
            (0..Spec::tensor(dtype, &shape).unwrap().bytes()).map(|_| random.u8(..)).collect();
        Tensor::from_bytes(&Device::reference().unwrap(), dtype, &bytes, shape).unwrap()
    }

    /// The tensor in each format.
    fn encode(tensor: &Tensor) -> [Vec<u8>; 3] {
        let [mut first, mut second, mut third] = [(); 3].map(|()| Cursor::new(Vec::new()));
        npy::write(&mut first, tensor).unwrap();
        npz::write(&mut second, &[("x", tensor)]).unwrap();
        safetensors::write(&mut third, &[("x", tensor)]).unwrap();
        [first, second, third].map(Cursor::into_inner)
    }

    fn contents(tensor: &Tensor) -> (Spec, Vec<u8>) {
        (tensor.spec(), tensor.to_bytes().unwrap())
    }

    fn decode(bytes: &[u8]) -> Result<Vec<(Spec, Vec<u8>)>> {
        let mut file = open(Cursor::new(bytes))?;
        file.names().iter().map(|name| Ok(contents(&file.read(name, &Device::reference()?)?))).collect()
    }

    #[test]
    fn what_is_written_reads_back_and_no_part_of_it_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let tensor = random_tensor(&mut random);
            for bytes in encode(&tensor) {
                assert_eq!(decode(&bytes).unwrap(), [contents(&tensor)]);
                decode(&bytes[..random.usize(..bytes.len())]).unwrap_err();
            }
        }
    }

    #[test]
    fn a_mangled_file_never_gives_more_than_it_holds_nor_an_npz_other_values() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let tensor = random_tensor(&mut random);
            for mut bytes in encode(&tensor) {
                let has_checksum = bytes.starts_with(b"PK");
                let at = random.usize(..bytes.len());
                bytes[at] = if random.bool() { random.u8(..) } else { random.u8(b'0'..=b'9') };
                for found in decode(&bytes).unwrap_or_default() {
                    assert!(found.1.len() <= tensor.spec().bytes());
                    assert!(!has_checksum || found == contents(&tensor));
                }
            }
        }
    }
}
