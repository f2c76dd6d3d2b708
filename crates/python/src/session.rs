//! Running a model with the GIL released.

use std::sync::Arc;
use std::time::{Duration, Instant};

use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList};
use tunesmith::{Dim, TensorInfo, TensorView, Value};
use tunesmith_engine::{ExposedState, Timeline};
use tunesmith_ir::Api;
use tunesmith_onnx::Metadata;

use crate::arrays::{BorrowedArray, borrow_value, into_python, view_value};
use crate::descriptions::{Description, describe};
use crate::device::DevicePlan;
use crate::errors::guarded;
use crate::model::{ModelArgument, Settings};
use crate::state::State;
use crate::stop::Stop;

/// How often Python gets to run its signal handlers. Taking the GIL from a busy thread costs 5 ms.
pub const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "tunesmith._native")]
pub struct Session(tunesmith::Session, Arc<Metadata>);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, model: ModelArgument, settings: Settings) -> PyResult<Self> {
        let (free_dims, denoted) = (settings.free_dims.clone(), settings.denoted_dims.clone());
        let (mut model, mut options) = (model.into_model(py)?, settings.into_options()?);
        if !denoted.is_empty() {
            model = model.with_sizes(|axis| denoted.get(&axis.denotation.to_lowercase()).copied());
        }
        let file = model.as_onnx();
        let inputs = file.iter().flat_map(|file| file.inputs()).map(TensorInfo::declared);
        for dim in inputs.flat_map(|input| input.shape).flatten() {
            if let Dim::Named(name) = dim
                && let Some(&size) = free_dims.get(&name)
            {
                options.dims.entry(name).or_insert(size);
            }
        }
        let metadata = file.map(|file| Arc::clone(&file.metadata)).unwrap_or_default();
        let session = py.detach(|| guarded(|| tunesmith::Session::new(model, &options)))?;
        Ok(Self(session, metadata))
    }

    /// The fields of `ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let Self(_, metadata) = self;
        let texts = [
            ("producer_name", &metadata.producer),
            ("domain", &metadata.domain),
            ("description", &metadata.description),
            ("graph_name", &metadata.graph_name),
            ("graph_description", &metadata.graph_description),
        ];
        let fields = texts.into_py_dict(py)?;
        fields.set_item("version", metadata.version)?;
        fields.set_item("custom_metadata_map", &metadata.properties).map(|()| fields)
    }

    fn inputs(&self) -> Vec<Description> {
        describe(self.0.inputs(), &self.1)
    }

    fn overridable_inputs(&self) -> Vec<Description> {
        describe(self.0.overridable_inputs(), &self.1)
    }

    fn outputs(&self) -> Vec<Description> {
        describe(self.0.outputs(), &self.1)
    }

    fn inferred_outputs(&self, py: Python) -> PyResult<Vec<Description>> {
        Ok(describe(&py.detach(|| guarded(|| Ok(self.0.inferred_outputs())))?, &self.1))
    }

    fn notices(&self, py: Python) -> Vec<String> {
        py.detach(|| self.0.notices())
    }

    fn strings(&self) -> Vec<String> {
        self.0.strings().to_vec()
    }

    fn plans_compiled(&self) -> usize {
        self.0.plans_compiled()
    }

    /// Returns the outputs and the notices so far. `signals` is true on the main thread, the only
    /// one that can run signal handlers. `spans` gets each node's name, with the nanoseconds from the
    /// call's start to the node's start and end.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Bound<'py, PyAny>>,
        overrides: Vec<(String, Bound<'py, PyAny>)>,
        signals: bool,
        stop: Option<&Stop>,
        spans: Option<&Bound<'py, PyList>>,
    ) -> PyResult<(Vec<Bound<'py, PyAny>>, Vec<String>)> {
        let arrays = inputs.iter().map(Input::borrow).collect::<PyResult<Vec<_>>>()?;
        let views = arrays.iter().map(Input::view).collect::<PyResult<Vec<_>>>()?;
        let fed = overrides
            .iter()
            .map(|(name, array)| Ok((name.as_str(), BorrowedArray::borrow(array)?)));
        let fed = fed.collect::<PyResult<Vec<_>>>()?;
        let fed = fed
            .iter()
            .map(|(name, array)| Ok((*name, array.view()?)))
            .collect::<PyResult<Vec<_>>>()?;
        let mut timeline = spans.map(|_| (Instant::now(), Timeline::default()));
        let (outputs, notices) = py.detach(|| {
            let (mut checked, mut raised) = (Instant::now(), None);
            let mut interrupted = || {
                if signals && raised.is_none() && checked.elapsed() >= SIGNAL_PERIOD {
                    raised = Python::attach(|py| py.check_signals()).err();
                    checked = Instant::now();
                }
                raised.is_some() || stop.is_some_and(Stop::is_set)
            };
            let result = guarded(|| {
                let timeline = timeline.as_mut().map(|(_, timeline)| timeline);
                Ok((self.0.call_timed(&views, &fed, &mut interrupted, timeline)?, self.0.notices()))
            });
            raised.map_or(result, Err)
        })?;
        if let Some((spans, (start, timeline))) = spans.zip(timeline) {
            for (node, span) in timeline.nodes {
                let [from, to] = [span.start, span.end].map(|time| (time - start).as_nanos());
                spans.append((&*node, from, to))?;
            }
        }
        let outputs = outputs.into_iter().map(|value| match value {
            Value::Tensor(tensor) => match ExposedState::new(tensor) {
                Ok(state) => Ok(Bound::new(py, State(state))?.into_any()),
                Err(tensor) => into_python(py, Value::Tensor(tensor)),
            },
            value => into_python(py, value),
        });
        Ok((outputs.collect::<PyResult<_>>()?, notices))
    }

    /// The number of the CUDA device that it runs on, if any.
    fn cuda_device(&self) -> Option<u32> {
        self.0.gpu().filter(|gpu| gpu.api == Api::Cuda).map(|gpu| gpu.ordinal)
    }

    fn is_one_plan(&self) -> bool {
        self.0.is_one_plan()
    }

    fn whole_plan(
        &self,
        py: Python,
        inputs: Vec<Bound<PyAny>>,
        stand_ins: Vec<usize>,
    ) -> PyResult<Option<DevicePlan>> {
        let arrays = inputs.iter().map(BorrowedArray::borrow).collect::<PyResult<Vec<_>>>()?;
        let views = arrays.iter().map(BorrowedArray::view).collect::<PyResult<Vec<_>>>()?;
        Ok(py.detach(|| guarded(|| self.0.whole_plan(&views, &stand_ins)))?.map(DevicePlan))
    }

    /// Runs a model of one plan, and writes its outputs into the caller's bytes.
    fn run_into<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Bound<'py, PyAny>>,
        mut outputs: Vec<PyReadwriteArray1<'py, u8>>,
    ) -> PyResult<()> {
        let arrays = inputs.iter().map(BorrowedArray::borrow).collect::<PyResult<Vec<_>>>()?;
        let inputs =
            arrays.iter().map(|it| Ok(it.view()?.bytes())).collect::<PyResult<Vec<_>>>()?;
        let mut outputs =
            outputs.iter_mut().map(|it| it.as_slice_mut()).collect::<Result<Vec<_>, _>>()?;
        py.detach(|| guarded(|| self.0.run_into(&inputs, &mut outputs)))
    }
}

enum Input<'a, 'py> {
    Arrays(Value<BorrowedArray<'py>>),
    State(&'a State),
}

impl<'a, 'py> Input<'a, 'py> {
    fn borrow(value: &'a Bound<'py, PyAny>) -> PyResult<Self> {
        match value.cast::<State>() {
            Ok(state) => Ok(Self::State(state.get())),
            Err(_) => borrow_value(value).map(Self::Arrays),
        }
    }

    fn view(&self) -> PyResult<Value<TensorView<'_>>> {
        match self {
            Self::Arrays(value) => view_value(value),
            Self::State(State(state)) => Ok(Value::Tensor(state.tensor.view())),
        }
    }
}
