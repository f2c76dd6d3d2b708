//! Reads the provider's options.

use tunesmith_compile::{Error, Options, Result};

/// ONNX Runtime puts this before the key of each option, and stores it with the session's.
const PREFIX: &str = "ep.tunesmithexecutionprovider.";

pub fn options(entries: Vec<(String, String)>) -> Result<Options> {
    let mut options = Options::default();
    for (key, value) in entries {
        if let Some(key) = key.strip_prefix(PREFIX) {
            set(&mut options, key, &value)
                .map_err(|error| error.within(format!("Tunesmith's option `{key}`")))?;
        }
    }
    Ok(options)
}

fn set(options: &mut Options, key: &str, value: &str) -> Result<()> {
    let expected = |what: &str| Error::refused(format!("expected {what}, got `{value}`"));
    let flag = || match value.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(expected("1 or 0")),
    };
    match key {
        "threads" => {
            let count: usize = value.parse().map_err(|_| expected("a number of threads"))?;
            options.threads = (count > 0).then_some(count);
        }
        "db" => (options.database, options.require_database) = (Some(value.into()), true),
        "records" => options.records = std::env::split_paths(value).collect(),
        "target" => options.target = value.parse()?,
        "device" => options.device = Some(value.into()),
        "precision" => options.precision = value.parse()?,
        "exact" => options.exact = flag()?,
        "strassen" => options.strassen = flag()?,
        "pin" => options.pin = flag()?,
        _ => {
            let known = "threads, db, records, target, device, precision, exact, strassen or pin";
            return Err(Error::refused(format!("it is unknown; use {known}")));
        }
    }
    Ok(())
}
