//! The committed header is what the Rust source gives.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_not_stale() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs")).generate();
    let mut generated = Vec::new();
    bindings.unwrap().write(&mut generated);

    let path = root.join("include/hotfuse.h");
    if env::var_os("HOTFUSE_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read(path).unwrap() == generated,
        "hotfuse.h is stale: run `HOTFUSE_WRITE_HEADER=1 cargo test -p hotfuse-c header`"
    );
}
