//! Any bytes are read as `.npy`, `.npz` or `.safetensors` tensors that match their headers, or refused.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut file) = hotfuse_fuzz::files::open(std::io::Cursor::new(bytes)) else { return };
    for name in file.names() {
        if let Ok(tensor) = file.read(&name, &hotfuse::Device::reference().unwrap()) {
            assert_eq!(tensor.spec(), file.spec(&name).unwrap());
        }
    }
});
