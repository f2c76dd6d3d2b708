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
        self.0.schedule(&narrowed(config))
    }

    /// Tunesmith's estimate in cycles and then the features of the loops, or None likewise.
    fn features<'py>(
        &self,
        py: Python<'py>,
        config: Vec<i64>,
    ) -> Option<Bound<'py, PyArray1<f32>>> {
        Some(self.0.features(&narrowed(config))?.into_pyarray(py))
    }
}

/// No knob has the largest value as a choice, so what is out of range stays invalid.
fn narrowed(config: Vec<i64>) -> Vec<u16> {
    config.into_iter().map(|value| value.try_into().unwrap_or(u16::MAX)).collect()
}

/// A built-in one's name, or what makes the user's own.
#[derive(FromPyObject)]
pub enum Choice {
    Named(String),
    Own(Py<PyAny>),
}

/// The first exception in the user's code stops the tuning, and is raised when that has ended.
#[derive(Default)]
pub struct Alarm {
    pub stop: AtomicBool,
    pub raised: OnceLock<PyErr>,
}

impl Alarm {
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

impl Choice {
    pub fn search(self, alarm: &Arc<Alarm>) -> PyResult<Search> {
        match self {
            Self::Named(name) => name.parse().map_err(exception),
            Self::Own(make) => Ok(Search::own(maker(make, Arc::clone(alarm)))),
        }
    }

    pub fn cost_model(self, alarm: &Arc<Alarm>) -> PyResult<CostModel> {
        match self {
            Self::Named(name) => name.parse().map_err(exception),
            Self::Own(make) => Ok(CostModel::own(maker(make, Arc::clone(alarm)))),
        }
    }
}

fn maker(make: Py<PyAny>, alarm: Arc<Alarm>) -> impl Fn(search::Space) -> Object {
    move |space| Object {
        made: alarm.guard(|py| make.call1(py, (Space(space),))),
        alarm: Arc::clone(&alarm),
    }
}

struct Object {
    made: Option<Py<PyAny>>,
    alarm: Arc<Alarm>,
}

impl Object {
    fn call<T: Default>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> T {
        let made = self.made.as_ref();
        made.and_then(|made| self.alarm.guard(|py| call(made.bind(py)))).unwrap_or_default()
    }
}

impl Searcher for Object {
    fn ask(&mut self, count: usize) -> Vec<Vec<u16>> {
        self.call(|own| {
            let configs = own.call_method1("ask", (count,))?.try_iter()?.take(count);
            configs.map(|config| Ok(narrowed(config?.extract()?))).collect()
        })
    }

    fn tell(&mut self, config: &[u16], seconds: Option<f64>) {
        self.call(|own| own.call_method1("tell", (config, seconds)).map(drop));
    }
}

impl Predictor for Object {
    fn fit(&mut self, features: &[&[f32]], seconds: &[Option<f64>]) {
        let seconds = seconds.iter().map(|own| own.unwrap_or(f64::INFINITY));
        self.call(|own| {
            let seconds = PyArray1::from_iter(own.py(), seconds);
            own.call_method1("fit", (matrix(own.py(), features)?, seconds)).map(drop)
        });
    }

    fn predict(&self, features: &[&[f32]]) -> Vec<f64> {
        self.call(|own| {
            let predicted: Vec<f64> =
                own.call_method1("predict", (matrix(own.py(), features)?,))?.extract()?;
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
