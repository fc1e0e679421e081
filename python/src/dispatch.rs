//! The path that every call takes: read the arguments, find their launcher, and run it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hotfuse::DeviceId;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;

use crate::arguments::{Arguments, Library};
use crate::error::raise;
use crate::launcher::Launcher;
use crate::layout;

/// The launchers that one dispatcher keeps. Making one again costs little while its plan is cached.
const LAUNCHERS: usize = 256;

/// Calls the launcher that fits its arguments, and asks `miss` for one where it has none.
///
/// `miss` may give any other object, which the call then returns as it is. Only `None` is not remembered.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Dispatcher {
    library: Py<Library>,
    miss: Py<PyAny>,
    /// Where every call runs, if that is fixed. A call may have no array to tell by.
    device: Option<DeviceId>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    launchers: FxHashMap<Arc<[i64]>, Py<PyAny>>,
    oldest_first: VecDeque<Arc<[i64]>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(library: Py<Library>, miss: Py<PyAny>, device: Option<&str>) -> PyResult<Self> {
        let device = device.map(str::parse).transpose().map_err(raise)?;
        Ok(Self { library, miss, device, known: Mutex::default() })
    }

    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, library) = (args.py(), self.library.get());
        let mut arguments = Arguments { device: self.device, ..Arguments::default() };
        arguments.read(library, args)?;
        let stream = library.stream(py, arguments.device())?;
        let found = self.known().launchers.get(&arguments.key[..]).map(|launcher| launcher.clone_ref(py));
        let found = found.map_or_else(|| self.learn(py, &arguments, stream), Ok)?.into_bound(py);
        match found.cast_exact::<Launcher>() {
            Ok(launcher) => launcher.get().run(library, args, &mut arguments, stream),
            Err(_) => Ok(found),
        }
    }

    /// `miss` is often a method of the object that holds this one.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.miss)
    }
}

impl Dispatcher {
    /// No Python code runs under this lock, so the GIL is never given up while it is held.
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn learn(&self, py: Python<'_>, arguments: &Arguments<'_>, stream: Option<usize>) -> PyResult<Py<PyAny>> {
        let specs = arguments.specs()?;
        let addresses: Vec<_> =
            arguments.arrays.iter().map(|array| array.map(|array| array.address)).collect();
        let request = (arguments.device().to_string(), layout::from_specs(py, &specs)?, addresses, stream);
        let launcher = self.miss.bind(py).call1(request)?;
        if let Ok(launcher) = launcher.cast_exact::<Launcher>() {
            launcher.get().check(&specs)?;
        }
        let launcher = launcher.unbind();
        if launcher.is_none(py) {
            return Ok(launcher);
        }

        let key: Arc<[i64]> = arguments.key[..].into();
        let mut known = self.known();
        let mut displaced = known.launchers.insert(key.clone(), launcher.clone_ref(py));
        if displaced.is_none() {
            known.oldest_first.push_back(key);
            if known.oldest_first.len() > LAUNCHERS {
                displaced = known.oldest_first.pop_front().and_then(|oldest| known.launchers.remove(&oldest));
            }
        }
        drop(known);
        drop(displaced);
        Ok(launcher)
    }
}
