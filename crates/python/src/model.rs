//! Reading a model, and the options that it is compiled for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tunesmith::Options;

use crate::arrays::BorrowedArray;
use crate::errors::{exception, guarded};

#[pyclass(frozen, module = "tunesmith._native")]
pub struct Model(pub tunesmith::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn open(py: Python, path: PathBuf) -> PyResult<Self> {
        py.detach(|| guarded(|| tunesmith::Model::open(path))).map(Self)
    }

    #[staticmethod]
    fn from_onnx(py: Python, data: &[u8]) -> PyResult<Self> {
        py.detach(|| guarded(|| tunesmith::Model::from_onnx(data))).map(Self)
    }

    #[staticmethod]
    fn from_formula(text: &str) -> PyResult<Self> {
        guarded(|| tunesmith::Model::from_formula(text)).map(Self)
    }

    /// The name of the type that each argument is passed as.
    fn dtypes(&self) -> BTreeMap<&str, &'static str> {
        self.0.dtypes().into_iter().map(|(name, dtype)| (name, dtype.name())).collect()
    }

    fn gradient(&self, wrt: Vec<String>) -> PyResult<String> {
        guarded(|| self.0.gradient(&Vec::from_iter(wrt.iter().map(String::as_str))))
    }

    fn formula_names(&self) -> PyResult<[Vec<&str>; 2]> {
        guarded(|| self.0.formula_names())
    }

    fn formula_outputs(
        &self,
        shapes: Vec<Vec<i64>>,
        dims: BTreeMap<String, i64>,
    ) -> PyResult<Vec<(&'static str, Vec<i64>)>> {
        guarded(|| self.0.formula_outputs(&shapes, &dims))
    }

    #[staticmethod]
    fn from_einsum(equation: &str, shapes: Vec<Vec<i64>>) -> PyResult<Self> {
        let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
        guarded(|| tunesmith::Model::from_einsum(equation, &shapes)).map(Self)
    }
}

/// What a session is made from.
#[derive(FromPyObject)]
pub enum ModelArgument<'py> {
    Read(Bound<'py, Model>),
    Contents(Bound<'py, PyBytes>),
    Path(PathBuf),
}

impl ModelArgument<'_> {
    /// Python holds no reference to a model that is read here. So a session can free each of its
    /// weights as soon as that has been packed.
    pub fn into_model(self, py: Python) -> PyResult<tunesmith::Model> {
        Ok(match self {
            Self::Read(model) => model.get().0.clone(),
            Self::Contents(bytes) => Model::from_onnx(py, bytes.as_bytes())?.0,
            Self::Path(path) => Model::open(py, path)?.0,
        })
    }
}

/// The attributes of `tunesmith._settings.Settings`.
#[derive(FromPyObject)]
pub struct Settings<'py> {
    target: String,
    device: Option<String>,
    threads: Option<usize>,
    pin: bool,
    db: Option<PathBuf>,
    records: Vec<PathBuf>,
    dims: BTreeMap<String, i64>,
    pub free_dims: BTreeMap<String, i64>,
    pub denoted_dims: BTreeMap<String, i64>,
    shapes: BTreeMap<String, Vec<i64>>,
    inputs: BTreeMap<String, Bound<'py, PyAny>>,
    exact: bool,
    strassen: bool,
    precision: String,
    seed: u64,
}

impl Settings<'_> {
    pub fn into_options(self) -> PyResult<Options> {
        let mut options = Options::default();
        options.target = self.target.parse().map_err(exception)?;
        options.device = self.device;
        options.threads = self.threads;
        options.pin = self.pin;
        options.require_database = self.db.is_some();
        options.database = self.db.or(options.database);
        options.records = self.records;
        options.dims = self.dims;
        options.shapes = self.shapes;
        options.exact = self.exact;
        options.strassen = self.strassen;
        options.precision = self.precision.parse().map_err(exception)?;
        options.seed = self.seed;
        for (name, array) in self.inputs {
            options.inputs.insert(name, BorrowedArray::borrow(&array)?.copy()?);
        }
        Ok(options)
    }
}
