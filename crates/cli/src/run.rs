//! `run`.

use std::path::Path;

use serde_json::{Value, json};
use tunesmith_compile::{Error, Result, Tensor, TensorInfo, list};
use tunesmith_engine::Session;

use crate::args::{ModelArgs, SharedArgs};
use crate::npz;
use crate::output::{note_all, print, save};

/// How many of an output's elements `run` prints.
const SHOWN_ELEMENTS: usize = 6;

pub fn run(source: &ModelArgs, destination: Option<&Path>, shared: &SharedArgs) -> Result<()> {
    let (model, options, table) = source.open_with_strings(shared)?;
    let session = Session::new(model, &options)?;
    let destination = destination.map(|path| Ok::<_, Error>((path, lone_output(path, &session)?)));
    let destination = destination.transpose()?;
    let outputs = session.run_to_end(&session.inputs_of(&options)?, &options)?;
    note_all(&session.notices());
    let strings = |name: &str| {
        let is_named =
            |output: &&TensorInfo| output.entries_in(&outputs).any(|(own, _)| own == name);
        session.outputs().iter().find(is_named).filter(|output| output.declared == "str")?;
        // Only a random input gives a number that is no string's.
        let string = |&number: &i32| table.list().get(number as usize).map_or("", String::as_str);
        Some(Vec::from_iter(outputs[name].elements::<i32>()?.iter().map(string)))
    };
    match destination {
        Some((path, Some(name))) => match outputs.get(name) {
            Some(only) => save(path, |file| npz::write_array(file, only, strings(name)))?,
            None => {
                return Err(Error::refused(format!(
                    "output `{name}` is no tensor; name an .npz file"
                )));
            }
        },
        Some((path, None)) => save(path, |file| npz::write(file, &outputs, strings))?,
        None => {}
    }
    let described = session.outputs().iter().flat_map(|output| output.entries_in(&outputs));
    let dtype = |name: &str, tensor: &Tensor| {
        strings(name).map_or(tensor.dtype().to_string(), |_| "str".into())
    };
    if shared.json {
        let described = described.map(|(name, tensor)| {
            json!({ "name": name, "dtype": dtype(name, tensor), "shape": tensor.shape() })
});
        return print(json!({ "outputs": described.collect::<Value>() }));
    }
    let lines = described.map(|(name, tensor)| {
        let shown = strings(name).map_or_else(|| preview(tensor), |strings| first(&strings));
        format!("{name}: {}{:?} = {shown}", dtype(name, tensor), tensor.shape())
    });
    print(lines.collect::<Vec<_>>().join("\n"))
}

/// The name of the one output to save if `path` ends in `.npy`. Any other file gets all outputs.
fn lone_output<'a>(path: &Path, session: &'a Session) -> Result<Option<&'a String>> {
    match session.outputs() {
        _ if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) => {
            Ok(None)
        }
        [only] => Ok(Some(&only.name)),
        outputs => Err(Error::refused(format!(
            "{}: an .npy file holds one array, but the model's outputs are: {}; name an .npz file",
            path.display(),
            list(outputs.iter().map(|output| &output.name))
        ))),
    }
}

fn first<T: std::fmt::Debug>(elements: &[T]) -> String {
    let shown = elements.iter().take(SHOWN_ELEMENTS).map(|element| format!("{element:?}"));
    let rest = (elements.len() > SHOWN_ELEMENTS).then(|| "...".to_owned());
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}

fn preview(tensor: &Tensor) -> String {
    let tensor = Tensor(tensor.0.widened());
    (tensor.elements::<f32>().map(first))
        .or_else(|| tensor.elements::<f64>().map(first))
        .or_else(|| tensor.elements::<i32>().map(first))
        .or_else(|| tensor.elements::<i64>().map(first))
        .or_else(|| tensor.elements::<bool>().map(first))
        .unwrap_or_default()
}
