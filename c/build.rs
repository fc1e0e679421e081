//! Gives the shared library the name that it is installed under, which hosts record when they link.

#[allow(dead_code)]
#[path = "src/version.rs"]
mod version;

fn main() {
    println!("cargo::rerun-if-changed=src/version.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!(
            "cargo::rustc-link-arg-cdylib=-Wl,-soname,libhotfuse.so.{}",
            version::HOTFUSE_INTERFACE_MAJOR
        );
    }
}
