//! A back end that stands in for any device. It runs nothing, and notes what it is asked to launch.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hotfuse::{DType, Spec, internal};
use hotfuse_ir::loops::Program;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::target::Target;
use hotfuse_jit::backend::{Bindings, Codegen, Executor, Memory, Timed, Timer};
use hotfuse_jit::call::{Operand, Signature, Traced};
use hotfuse_jit::plan::{Code, CompiledPlan};
use hotfuse_jit::{Engine, Geometry, Result, Settings, Tuning};

use crate::support::program;

/// The bytes that a program's registers would spill.
type Spills = dyn Fn(&Program) -> u32 + Send + Sync;

struct Pretender {
    target: Target,
    spills: Box<Spills>,
    launched: Mutex<Vec<(Program, u32)>>,
}

impl Codegen for Pretender {
    fn model(&self) -> &str {
        "Stand-in"
    }

    fn target(&self) -> Option<Target> {
        Some(self.target)
    }

    fn compile(&self, program: &Program) -> Result<Code> {
        Ok(Code { spilled_bytes: (self.spills)(program), registers: 0, loaded: Box::new(program.clone()) })
    }
}

impl Executor for Pretender {
    unsafe fn run(&self, plan: &CompiledPlan, _: &Bindings<'_>) -> Result<()> {
        let code = &plan.steps[0].code;
        self.launched.lock().unwrap().push((code.loaded::<Program>()?.clone(), code.spilled_bytes));
        Ok(())
    }
}

impl Memory for Pretender {}

impl Timer for Pretender {
    /// Each candidate is faster than those before it.
    fn time(&self, _: usize, _: &mut Timed<'_>) -> Result<Duration> {
        Ok(Duration::from_secs(1) / (1 + self.launched.lock().unwrap().len() as u32))
    }

    fn copy_time(&self, _: usize) -> Result<Duration> {
        unreachable!("planning times no copy")
    }
}

/// An engine over such a back end.
pub struct StandIn {
    pub engine: Engine,
    backend: Arc<Pretender>,
}

impl StandIn {
    pub fn new(
        target: Target,
        cache: Option<&Path>,
        spills: impl Fn(&Program) -> u32 + Send + Sync + 'static,
    ) -> Self {
        let backend = Arc::new(Pretender { target, spills: Box::new(spills), launched: Mutex::default() });
        let settings = Settings {
            threads: 1,
            cache_dir: cache.map(Path::to_owned),
            cache_bytes: 1 << 20,
            cache_entries: 64,
            tuning: Tuning::Cached,
            cpu_vector_bytes: 32,
            dump: None,
        };
        Self { engine: Engine::with_backend(backend.clone(), settings), backend }
    }

    /// Calls a program of one f32 input and one output. Returns what it launched first, and that one's spills.
    pub fn call(&self, text: &str, shape: &[usize]) -> Result<(Program, u32)> {
        let input = Geometry::dense(hotfuse_ir::DType::F32, shape)?;
        let signature =
            Signature { function: 0, has_one_body: true, inputs: &[Operand::Tensor(&input)], outputs: &[] };
        let call = self.engine.call(&signature, || -> Result<_> {
            let Problem { graph, outputs, .. } = problem(text, DType::F32, shape);
            let dtypes = vec![graph[outputs[0].node].dtype];
            Ok(Traced {
                graph,
                outputs: vec![outputs[0].node],
                dtypes,
                follows: vec![None],
                wants_tuning: false,
            })
        })?;
        let bindings = Bindings { inputs: &[1 << 50], outputs: &[1 << 51], ..Bindings::default() };
        // SAFETY: this back end touches no memory.
        unsafe { self.engine.run(&call, &bindings) }?;
        Ok(self.backend.launched.lock().unwrap().pop().unwrap())
    }
}

/// A program of one input, as the compiler gets it.
pub fn problem(text: &str, dtype: DType, shape: &[usize]) -> Problem {
    internal::problem(&program(text), &[Spec::tensor(dtype, shape).unwrap()]).unwrap()
}
