//! What a host in C would write around the interface.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use hotfuse_c::hotfuse_status::HOTFUSE_OK;
use hotfuse_c::*;

pub const F32: DLDataType = DLDataType { code: 2, bits: 32, lanes: 1 };
pub const I64: DLDataType = DLDataType { code: 0, bits: 64, lanes: 1 };

pub fn string(text: *const c_char) -> String {
    // SAFETY: the tests pass only what the library has just given them.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn ok(status: hotfuse_status) {
    assert_eq!(status, HOTFUSE_OK, "{}", string(hotfuse_last_error()));
}

#[track_caller]
pub fn fails(status: hotfuse_status, expected: hotfuse_status, part: &str) {
    let message = string(hotfuse_last_error());
    assert_eq!(status, expected, "{message}");
    assert!(message.contains(part), "{message}");
}

/// A row-major tensor on the CPU.
pub fn tensor<T>(data: *mut T, dtype: DLDataType, shape: &'static [i64]) -> DLTensor {
    DLTensor {
        data: data.cast(),
        device: DLDevice { device_type: 1, device_id: 0 },
        ndim: shape.len() as i32,
        dtype,
        shape: shape.as_ptr(),
        strides: ptr::null(),
        byte_offset: 0,
    }
}

/// The same in f32, with no data.
pub fn layout(shape: &'static [i64]) -> DLTensor {
    tensor(ptr::null_mut::<f32>(), F32, shape)
}

pub fn strided(tensor: DLTensor, strides: &'static [i64]) -> DLTensor {
    DLTensor { strides: strides.as_ptr(), ..tensor }
}

pub fn input(tensor: &DLTensor) -> hotfuse_input {
    hotfuse_input { kind: HOTFUSE_TENSOR, tensor, integer: 0, real: 0.0 }
}

pub fn float(real: f64) -> hotfuse_input {
    hotfuse_input { kind: HOTFUSE_FLOAT, tensor: ptr::null(), integer: 0, real }
}

/// A program on a device, and the call that was last prepared from it. The pointers in what its methods are given must
/// be valid, as far as the library cannot check them.
pub struct Host {
    pub device: *mut hotfuse_device,
    pub program: *mut hotfuse_program,
    pub call: *mut hotfuse_call,
}

// SAFETY: the header lets threads share handles.
unsafe impl Sync for Host {}

impl Host {
    pub fn new(source: &CStr) -> Self {
        Self::on(c"cpu", source)
    }

    pub fn on(device: &CStr, source: &CStr) -> Self {
        let mut host = Self { device: ptr::null_mut(), program: ptr::null_mut(), call: ptr::null_mut() };
        // SAFETY: each pointer is valid.
        unsafe {
            ok(hotfuse_device_open(device.as_ptr(), &mut host.device));
            ok(hotfuse_program_parse(source.as_ptr(), &mut host.program));
        }
        host
    }

    pub fn prepared(source: &CStr, inputs: &[hotfuse_input]) -> Self {
        let mut host = Self::new(source);
        ok(host.prepare(inputs, Default::default()));
        host
    }

    pub fn prepare(&mut self, inputs: &[hotfuse_input], options: hotfuse_prepare_options) -> hotfuse_status {
        // SAFETY: the handles are live or null, and the test vouches for the rest.
        unsafe {
            ok(hotfuse_call_free(self.call));
            hotfuse_call_prepare(
                self.program,
                self.device,
                inputs.as_ptr(),
                inputs.len(),
                &options,
                &mut self.call,
            )
        }
    }

    pub fn run(&self, inputs: &[hotfuse_input], outputs: &[DLTensor]) -> hotfuse_status {
        self.run_with(inputs, outputs, Default::default())
    }

    pub fn run_with(
        &self,
        inputs: &[hotfuse_input],
        outputs: &[DLTensor],
        options: hotfuse_run_options,
    ) -> hotfuse_status {
        // SAFETY: the handle is live, and the test vouches for the rest.
        unsafe {
            hotfuse_call_run(
                self.call,
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_ptr(),
                outputs.len(),
                &options,
            )
        }
    }

    /// Each output's dtype, shape, strides and bytes.
    pub fn outputs(&self) -> Vec<(DLDataType, &[i64], &[i64], usize)> {
        let (mut outputs, mut count, mut bytes) = (ptr::null(), 0, 0);
        // SAFETY: the handle is live, and keeps the arrays that it gives.
        unsafe {
            ok(hotfuse_call_outputs(self.call, &mut outputs, &mut count));
            let describe = |(index, output): (usize, &DLTensor)| {
                ok(hotfuse_call_output_bytes(self.call, index, &mut bytes));
                let axes = |start| slice::from_raw_parts(start, output.ndim as usize);
                (output.dtype, axes(output.shape), axes(output.strides), bytes)
            };
            slice::from_raw_parts(outputs, count).iter().enumerate().map(describe).collect()
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        let mut bytes = 0;
        // SAFETY: the handle is live.
        ok(unsafe { hotfuse_call_scratch_bytes(self.call, &mut bytes) });
        bytes
    }

    pub fn explain(&self, detail: hotfuse_detail) -> String {
        let mut text = ptr::null();
        // SAFETY: the handle is live.
        ok(unsafe { hotfuse_call_explain(self.call, detail, &mut text) });
        string(text)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: each handle is live or null, and is not used again.
        unsafe {
            ok(hotfuse_device_free(self.device));
            ok(hotfuse_program_free(self.program));
            ok(hotfuse_call_free(self.call));
        }
    }
}

/// Memory that is aligned as scratch must be.
#[repr(align(256))]
pub struct Scratch(pub [u8; 4096]);

impl Scratch {
    pub fn lend(&mut self, scratch_bytes: usize) -> hotfuse_run_options {
        hotfuse_run_options {
            scratch: self.0[..scratch_bytes].as_mut_ptr().cast(),
            scratch_bytes,
            ..Default::default()
        }
    }
}

/// Options for writing outputs over inputs.
pub fn in_place(pairs: &'static [hotfuse_in_place]) -> hotfuse_prepare_options {
    hotfuse_prepare_options { in_place: pairs.as_ptr(), in_place_count: pairs.len(), ..Default::default() }
}

/// A scaled transpose of `f32[2, 2]` in place, which goes through scratch memory.
pub fn transpose_in_place() -> Host {
    let mut host = Host::new(c"y = scale * x.T");
    ok(host.prepare(
        &[float(0.0), input(&layout(&[2, 2]))],
        in_place(&[hotfuse_in_place { output: 0, input: 1 }]),
    ));
    host
}
