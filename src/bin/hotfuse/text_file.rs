//! Reads program and workload files as editors and shells save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hotfuse::DynFunction;

const MAX_BYTES: usize = DynFunction::MAX_TEXT_BYTES;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read `{}`", path.display()))?;
    let fits = bytes.len() <= MAX_BYTES;
    ensure!(fits, "`{}` is longer than the limit of {MAX_BYTES} bytes", path.display());
    let text = decode(&bytes);
    ensure!(!text.contains('\0'), "`{}` is not a text file", path.display());
    Ok(text)
}

/// Gives text whose lines end in `\n`. Bytes of an old code page become U+FFFD, which a comment may hold and
/// which is refused anywhere else.
pub fn decode(bytes: &[u8]) -> String {
    // Windows PowerShell's `>` writes UTF-16.
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}
