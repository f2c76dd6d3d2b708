//! Searches and cost models that are written in Python.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use tunesmith::search::{self, Predictor, Searcher};
use tunesmith::{CostModel, Search};

use crate::errors::{RefusedError, exception};

/// The schedules that are searched for one layer.
///
/// A configuration is a list with a number for each knob. The first picks a variant, and that
/// decides how many choices the others have. Not every configuration is valid.
#[pyclass(frozen, module = "tunesmith")]
pub struct Space(search::Space);

#[pymethods]
impl Space {
    /// The number of choices for each knob, when the first has this value. There is a variant 0.
    fn choices(&self, variant: u16) -> Vec<usize> {
        self.0.choices(variant).to_vec()
    }

    /// Up to `count` valid configurations that are expected to be fast, the likeliest first.
    fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        self.0.starting_points(count)
    }

    /// The text of a configuration's schedule, or None if it is not valid.
    fn schedule(&self, config: Vec<i64>) -> Option<String> {
        self.0.schedule(&to_knobs(config))
    }

    /// Tunesmith's estimate in cycles and then the features of the loops, or None if it is not
    /// valid.
    fn features<'py>(
        &self,
        py: Python<'py>,
        config: Vec<i64>,
    ) -> Option<Bound<'py, PyArray1<f32>>> {
        Some(self.0.features(&to_knobs(config))?.into_pyarray(py))
    }
}

/// Converts knobs to `u16`. One that does not fit becomes `u16::MAX`, which no knob has as a
/// choice.
fn to_knobs(config: Vec<i64>) -> Vec<u16> {
    config.into_iter().map(|value| value.try_into().unwrap_or(u16::MAX)).collect()
}

/// The name of a built-in search or cost model, or a Python callable that makes the user's own.
#[derive(FromPyObject)]
pub enum NameOrFactory {
    Named(String),
    Own(Py<PyAny>),
}

/// The first exception in the user's code stops the tuning, and is raised when that has ended.
#[derive(Default)]
pub struct UserError {
    pub stop: AtomicBool,
    pub raised: OnceLock<PyErr>,
}

impl UserError {
    /// Calls the user's code, unless that has raised before. An exception is kept, and stops
    /// tuning.
    fn guard<T>(&self, call: impl FnOnce(Python) -> PyResult<T>) -> Option<T> {
        if self.raised.get().is_some() {
            return None;
        }
        let stop = |error| {
            _ = self.raised.set(error);
            self.stop.store(true, Ordering::Relaxed);
        };
        Python::attach(call).map_err(stop).ok()
    }
}

impl NameOrFactory {
    pub fn search(self, user_error: &Arc<UserError>) -> PyResult<Search> {
        match self {
            Self::Named(name) => name.parse().map_err(exception),
            Self::Own(make) => Ok(Search::own(factory(make, Arc::clone(user_error)))),
        }
    }

    pub fn cost_model(self, user_error: &Arc<UserError>) -> PyResult<CostModel> {
        match self {
            Self::Named(name) => name.parse().map_err(exception),
            Self::Own(make) => Ok(CostModel::own(factory(make, Arc::clone(user_error)))),
        }
    }
}

fn factory(make: Py<PyAny>, user_error: Arc<UserError>) -> impl Fn(search::Space) -> UserObject {
    move |space| UserObject {
        instance: user_error.guard(|py| make.call1(py, (Space(space),))),
        user_error: Arc::clone(&user_error),
    }
}

/// The user's searcher or predictor for one layer. `instance` is `None` if its factory raised.
struct UserObject {
    instance: Option<Py<PyAny>>,
    user_error: Arc<UserError>,
}

impl UserObject {
    fn call<T: Default>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> T {
        let instance = self.instance.as_ref();
        instance
            .and_then(|instance| self.user_error.guard(|py| call(instance.bind(py))))
            .unwrap_or_default()
    }
}

impl Searcher for UserObject {
    fn ask(&mut self, count: usize) -> Vec<Vec<u16>> {
        self.call(|object| {
            let configs = object.call_method1("ask", (count,))?.try_iter()?.take(count);
            configs.map(|config| Ok(to_knobs(config?.extract()?))).collect()
        })
    }

    fn tell(&mut self, config: &[u16], seconds: Option<f64>) {
        self.call(|object| object.call_method1("tell", (config, seconds)).map(drop));
    }
}

impl Predictor for UserObject {
    fn fit(&mut self, features: &[&[f32]], seconds: &[Option<f64>]) {
        let seconds = seconds.iter().map(|seconds| seconds.unwrap_or(f64::INFINITY));
        self.call(|object| {
            let seconds = PyArray1::from_iter(object.py(), seconds);
            object.call_method1("fit", (matrix(object.py(), features)?, seconds)).map(drop)
        });
    }

    fn predict(&self, features: &[&[f32]]) -> Vec<f64> {
        self.call(|object| {
            let predicted: Vec<f64> =
                object.call_method1("predict", (matrix(object.py(), features)?,))?.extract()?;
            let (given, rows) = (predicted.len(), features.len());
            if given != rows {
                return Err(RefusedError::new_err(format!(
                    "predict gave {given} times for {rows} rows"
                )));
            }
            Ok(predicted)
        })
    }
}

fn matrix<'py>(py: Python<'py>, rows: &[&[f32]]) -> PyResult<Bound<'py, PyArray2<f32>>> {
    rows.concat().into_pyarray(py).reshape([rows.len(), rows.first().map_or(0, |row| row.len())])
}
