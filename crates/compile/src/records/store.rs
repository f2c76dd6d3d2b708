//! One place where records are looked for: a file of them, or the database.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Duration;

use tunesmith_store::{Database, Error};

use crate::{Options, Result};

/// How long inference waits for a lock on the default database. A tuner's commits take milliseconds.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct RecordStore {
    /// `None` if it could not be opened.
    database: Option<Database>,
    /// Whether a fault only ends its use. Records make a model faster, but are never needed.
    is_optional: bool,
    fault: OnceCell<Error>,
}

impl RecordStore {
    pub fn required(database: Database) -> Self {
        Self { database: Some(database), is_optional: false, fault: OnceCell::new() }
    }

    /// The options' database, which is at `path`.
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        if options.require_database || options.database != Options::default().database {
            return Ok(Self::required(Database::open(path)?));
        }
        let (database, fault) = match Database::open_with_patience(path, PATIENCE) {
            Ok(database) => (Some(database), OnceCell::new()),
            Err(error) => (None, error.into()),
        };
        Ok(Self { database, is_optional: true, fault })
    }

    /// The answer to a query. An optional source finds nothing from its first fault on.
    pub fn ask<T: Default>(&self, query: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T> {
        match self.database.as_ref().filter(|_| self.fault.get().is_none()).map(query) {
            None => Ok(T::default()),
            Some(Err(error)) if self.is_optional => {
                let _ = self.fault.set(error);
                Ok(T::default())
            }
            Some(answer) => Ok(answer?),
        }
    }

    /// A sentence for the user, if it had to be given up.
    pub fn notice(&self) -> Option<String> {
        let Error { path, cause } = self.fault.get()?;
        let path = path.display();
        Some(format!("the tuning database {path} cannot be read, so it is not used: {cause}"))
    }
}
