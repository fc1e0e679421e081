//! Collision-free names for programs, sources and kernels.

use std::fmt;
use std::hash::{Hash, Hasher};

/// A BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The digest of a list of byte strings. It is the same in every build, so it may name a file.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The digest of a value, which holds within one process.
    pub fn of(value: &impl Hash) -> Self {
        let mut recorder = Recorder(Vec::with_capacity(4096));
        value.hash(&mut recorder);
        Self(blake3::hash(&recorder.0).into())
    }
}

/// Keeps what a `Hash` writes, since BLAKE3 is fast only on long inputs.
struct Recorder(Vec<u8>);

impl Hasher for Recorder {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Hexadecimal. A precision shortens it.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}
