//! One suite, through the public API, stamped out for the reference interpreter, the CPU and a GPU.

/// Makes tests of functions that take a device: one each in the modules `reference`, `cpu` and `needs_gpu`.
/// After `compiled:`, the reference is left out.
macro_rules! on_each_device {
    (#[$ignore:meta] $($test:ident),+ $(,)?) => {
        on_each_device!(@all [#[$ignore]] $($test),+);
    };
    ($($test:ident),+ $(,)?) => {
        on_each_device!(@all [] $($test),+);
    };
    (compiled: $($test:ident),+ $(,)?) => {
        on_each_device!(@back_ends [] $($test),+);
    };
    (@all $attributes:tt $($test:ident),+) => {
        mod reference {
            $(on_each_device!(@one $attributes $test, hotfuse::Device::reference());)+
        }

        on_each_device!(@back_ends $attributes $($test),+);
    };
    (@back_ends $attributes:tt $($test:ident),+) => {
        #[cfg(feature = "cpu")]
        mod cpu {
            $(on_each_device!(@one $attributes $test, hotfuse::Device::cpu());)+
        }

        #[cfg(feature = "cuda")]
        mod needs_gpu {
            $(on_each_device!(@one [#[ignore = "needs a GPU"]] $test, hotfuse::Device::cuda(0));)+
        }
    };
    (@one [$($attribute:tt)*] $test:ident, $device:expr) => {
        #[test]
        $($attribute)*
        fn $test() {
            super::$test(&$device.unwrap());
        }
    };
}

mod accuracy;
mod arguments;
mod budgets;
mod case;
mod casts;
#[path = "../common/description.rs"]
mod description;
mod edges;
mod examples;
mod expressions;
mod faults;
mod fusion;
mod gradients;
mod host;
mod imports;
mod layouts;
mod lists;
mod model;
mod movements;
#[cfg(feature = "cuda")]
mod pieces;
mod programs;
mod pytorch;
#[cfg(all(feature = "cli", feature = "cpu"))]
mod quotients;
mod ramps;
mod random;
mod repeats;
mod replay;
mod roundings;
mod scans;
mod selection;
mod snapshots;
mod softmax;
mod sums;
#[cfg(feature = "cpu")]
mod tables;
mod vmap;
#[cfg(feature = "cli")]
mod workloads;
mod writes;
