//! A value that a half type holds already is not rounded to it again, and every other value is.

use hotfuse::{DType, Device};

use crate::host::{Host, run};

on_each_device!(compiled: every_half_value_keeps_its_bits);

fn every_half_value_keeps_its_bits(device: &Device) {
    let program = "
        a = (abs(-x).float() + floor(x).float() + round(x).float()) * 0.25
        b = clamp(x, -0.1, 257.0).float()
        c = cast(clamp(x.float(), 0.3), x.dtype).float()
        d = cast(cast(x, f16).float(), bf16).float()
        e = cast(cast(x, bf16).float(), f16).float()
        f = amax(abs(x), -1).float()
        g = cast(cast(x, i16).float(), x.dtype).float()";
    for dtype in [DType::F16, DType::BF16] {
        let x = Host {
            dtype,
            shape: vec![1 << 13, 8],
            bytes: (0..=u16::MAX).flat_map(u16::to_le_bytes).collect(),
        };
        let [ours, exact] = [device, &Device::reference().unwrap()].map(|device| run(device, program, &[&x]));
        for (number, (ours, exact)) in ours.iter().zip(exact).enumerate() {
            let mut pairs = ours.floats().into_iter().zip(exact.floats());
            assert!(pairs.all(|(a, b)| a == b || a.is_nan() && b.is_nan()), "output {number} of {dtype}");
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn only_what_may_not_fit_is_rounded() {
    use hotfuse::{DynFunction, Spec, Target};

    let rounds = |program: &str| {
        let specs = [Spec::tensor(DType::BF16, [64, 64]).unwrap()];
        let explanation =
            DynFunction::parse(program).unwrap().explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        // An operation on a pair rounds by itself.
        ["= round_bf16(", "const u32 pair_"].iter().any(|rounding| explanation.source().contains(rounding))
    };
    assert!(!rounds("y = x.float() / amax(abs(clamp(-x, -3, 3)), -1, True).float()"));
    assert!(rounds("y = abs(x + 1).float()") && rounds("y = abs(x * 1.1).float()"));
}
