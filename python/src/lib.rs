//! `hotfuse._native`: tracing, preparing and launching, for the Python package beside it.
//!
//! What must be fast is here. What knows about a particular array library is in Python.

mod arguments;
mod dispatch;
mod dlpack;
mod error;
mod function;
mod interpreter;
mod launcher;
mod layout;
mod logging;
mod value;
mod xla;

use std::path::PathBuf;

use pyo3::prelude::*;

/// Looks for NVRTC in these folders of Python packages too.
#[pyfunction]
fn add_package_folders(folders: Vec<PathBuf>) {
    folders.into_iter().for_each(hotfuse_jit::cuda::add_package_folder);
}

/// How many plans a device keeps in memory. The package bounds its own caches by it.
#[pyfunction]
fn cache_entries() -> PyResult<usize> {
    error::guarded(|| hotfuse::internal::cache_entries(&hotfuse::Config::default()))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    logging::start()?;
    // A child has to know that it is one, even if its parent has made no call.
    hotfuse_jit::sync::fork::generation();
    // SAFETY: the function needs no interpreter. If the list is full, `exit` still calls it.
    unsafe { pyo3::ffi::Py_AtExit(Some(hotfuse_jit::cuda::finish_compiling)) };
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MOST_STEPS", hotfuse::internal::MAX_STEPS)?;
    module.add("Error", module.py().get_type::<error::Error>())?;
    module.add_function(wrap_pyfunction!(add_package_folders, module)?)?;
    module.add_function(wrap_pyfunction!(cache_entries, module)?)?;
    module.add_function(wrap_pyfunction!(logging::log_info, module)?)?;
    module.add_class::<arguments::Library>()?;
    module.add_class::<launcher::Launcher>()?;
    module.add_class::<dispatch::Dispatcher>()?;
    value::register(module)?;
    xla::register(module)?;
    function::register(module)
}
