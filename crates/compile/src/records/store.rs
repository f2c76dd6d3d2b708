//! One place where records are looked for: a file of them, or the database.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Duration;

use tunesmith_store::{Database, Error};

use crate::{Options, Result};

/// How long inference waits for a lock on the default database. A tuner's commits take milliseconds.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct RecordStore {
    /// `None` if it could not be opened.
    database: Option<Database>,
    /// Whether an error only ends the use of this store, and is not returned. Records make a model
    /// faster, but it runs without them.
    is_optional: bool,
    /// The first error of an optional store.
    fault: OnceCell<Error>,
}

impl RecordStore {
    pub fn required(database: Database) -> Self {
        Self { database: Some(database), is_optional: false, fault: OnceCell::new() }
    }

    /// Opens the options' database, which is at `path`. Only the default one is optional.
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        if options.require_database || options.database != Options::default().database {
            return Ok(Self::required(Database::open(path)?));
        }
        let (database, fault) = match Database::open_with_timeout(path, LOCK_TIMEOUT) {
            Ok(database) => (Some(database), OnceCell::new()),
            Err(error) => (None, error.into()),
        };
        Ok(Self { database, is_optional: true, fault })
    }

    /// Runs a query. After its first error, an optional store gives empty answers.
    pub fn query<T: Default>(
        &self,
        query: impl FnOnce(&Database) -> Result<T, Error>,
    ) -> Result<T> {
        match self.database.as_ref().filter(|_| self.fault.get().is_none()).map(query) {
            None => Ok(T::default()),
            Some(Err(error)) if self.is_optional => {
                let _ = self.fault.set(error);
                Ok(T::default())
            }
            Some(answer) => Ok(answer?),
        }
    }

    /// A notice for the user, if an error has ended the use of this store.
    pub fn notice(&self) -> Option<String> {
        let Error { path, cause } = self.fault.get()?;
        let path = path.display();
        Some(format!("the tuning database {path} cannot be read, so it is not used: {cause}"))
    }
}
