//! Gives the shared library the name that it is installed under, and keeps it loaded.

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
        // The devices' threads outlive every handle, so `dlclose` must not unmap their code.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
