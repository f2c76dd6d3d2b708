//! The [`Database`] type, with the queries that add and look up records.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{
    Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior, params,
};

use crate::{Cause, Configuration, Error, Key, TaskText, Trial, Winner, open};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A connection to a tuning database. Each `add_` method is one transaction: when it returns, its
/// records are on disk.
#[derive(Debug)]
pub struct Database {
    path: PathBuf,
    pub(crate) connection: Connection,
}

impl Database {
    /// Opens for reading only. A missing or empty file is a database with no records.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with_timeout(path, open::BUSY_TIMEOUT)
    }

    /// Like [`Self::open`], but this call and each later query wait at most `patience` for another
    /// process's lock.
    pub fn open_with_timeout(path: &Path, patience: Duration) -> Result<Self, Error> {
        Self::new(path, open::for_reading(path, patience))
    }

    /// Opens for reading and writing, and creates the file and its folders if they are missing.
    pub fn open_for_writing(path: &Path) -> Result<Self, Error> {
        Self::new(path, open::for_writing(path))
    }

    /// An empty database that lives in memory until it is dropped. Errors refer to it as `name`.
    pub fn in_memory(name: &Path) -> Result<Self, Error> {
        Self::new(name, open::in_memory())
    }

    fn new(path: &Path, connection: Result<Connection, Cause>) -> Result<Self, Error> {
        let path = path.to_owned();
        match connection {
            Ok(connection) => Ok(Self { path, connection }),
            Err(cause) => Err(Error { path, cause }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn add_trials(&self, key: &Key, task: &TaskText, trials: &[Trial]) -> Result<(), Error> {
        self.write(key, task, |transaction| {
            let mut insert = transaction.prepare(
                "INSERT INTO trials
                 (task, device, isa, threads, schedule, space, knobs, seconds, failure, release)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?;
            for Trial { schedule, configuration, outcome } in trials {
                insert.execute(params![
                    key.task,
                    key.device,
                    key.isa,
                    key.threads as i64,
                    schedule,
                    configuration.as_ref().map(|point| &point.space),
                    configuration.as_ref().map(|point| print_knobs(&point.knobs)),
                    outcome.as_ref().ok(),
                    outcome.as_ref().err(),
                    RELEASE,
                ])?;
            }
            Ok(())
        })
    }

    /// Makes `winner` the current winner of `key`. `exact_only` says that it was compared only with
    /// exact schedules, so it does not displace an inexact winner.
    pub fn add_winner(
        &self,
        key: &Key,
        task: &TaskText,
        winner: &Winner,
        exact_only: bool,
    ) -> Result<(), Error> {
        self.write(key, task, |transaction| {
            let overall = !exact_only
                || latest_winner(transaction, key, false)?.is_none_or(|holder| holder.exact);
            // Never date a winner before the one that it beat, whose machine's clock may have been
            // ahead.
            transaction.execute(
                "INSERT INTO winners
                 (task, device, isa, threads, schedule, seconds, exact, overall, release, time)
                 SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, max(unixepoch(), ifnull(max(time), 0))
                 FROM winners WHERE task = ?1 AND device = ?2 AND isa = ?3 AND threads = ?4",
                params![
                    key.task,
                    key.device,
                    key.isa,
                    key.threads as i64,
                    winner.schedule,
                    winner.seconds,
                    winner.exact,
                    overall,
                    RELEASE,
                ],
            )?;
            Ok(())
        })
    }

    /// Records the layout choices of the graph that `key` stands for.
    pub fn add_layouts(&self, key: &Key, choices: &str) -> Result<(), Error> {
        let inserted = self.connection.execute(
            "INSERT INTO layouts (graph, device, isa, threads, sides, release)
             VALUES (?, ?, ?, ?, ?, ?)",
            params![key.task, key.device, key.isa, key.threads as i64, choices, RELEASE],
        );
        inserted.map(drop).map_err(|error| self.error(error))
    }

    /// The graph's latest layout choices at the key's thread count. Failing that, the latest at any
    /// thread count, since the winners stored there were tuned for those layouts.
    pub fn layouts(&self, key: &Key) -> Result<Option<String>, Error> {
        let latest = self.select(
            "SELECT sides FROM layouts WHERE graph = ? AND device = ? AND isa = ?
             ORDER BY threads = ? DESC, time DESC, id DESC LIMIT 1",
            key,
            |row| row.get("sides"),
        );
        latest.map(|mut rows| rows.pop())
    }

    /// Every trial of `key`, oldest first.
    pub fn trials(&self, key: &Key) -> Result<Vec<Trial>, Error> {
        self.select(
            "SELECT schedule, space, knobs, seconds, failure FROM trials
             WHERE task = ? AND device = ? AND isa = ? AND threads = ? ORDER BY id",
            key,
            |row| {
                let point = Option::zip(row.get("space")?, row.get::<_, Option<String>>("knobs")?);
                let configuration = point.and_then(|(space, knobs)| {
                    Some(Configuration { space, knobs: parse_knobs(&knobs)? })
                });
                let outcome = match row.get("seconds")? {
                    Some(seconds) => Ok(seconds),
                    None => Err(row.get("failure")?),
                };
                Ok(Trial { schedule: row.get("schedule")?, configuration, outcome })
            },
        )
    }

    /// The latest winner among all schedules or, with `exact_only`, among the exact ones.
    pub fn winner(&self, key: &Key, exact_only: bool) -> Result<Option<Winner>, Error> {
        latest_winner(&self.connection, key, exact_only).map_err(|error| self.error(error))
    }

    /// The keys under which a task has a winner of any kind.
    pub fn winner_keys(&self, task: &str) -> Result<Vec<Key>, Error> {
        self.rows(
            "SELECT DISTINCT device, isa, threads FROM winners WHERE task = ? ORDER BY 1, 2, 3",
            [task],
            |row| {
                let threads = row.get::<_, u32>(2)? as usize;
                Ok(Key { task: task.into(), device: row.get(0)?, isa: row.get(1)?, threads })
            },
        )
    }

    pub fn has_winners(&self) -> Result<bool, Error> {
        Ok(!self.rows("SELECT 1 FROM winners LIMIT 1", [], |_| Ok(()))?.is_empty())
    }

    /// The shortest time recorded for a schedule, as a trial or as a winner.
    pub fn seconds_of(&self, key: &Key, schedule: &str) -> Result<Option<f64>, Error> {
        const FILTER: &str =
            "WHERE task = ?1 AND device = ?2 AND isa = ?3 AND threads = ?4 AND schedule = ?5";
        let query = format!(
            "SELECT min(seconds) FROM
             (SELECT seconds FROM trials {FILTER} UNION ALL SELECT seconds FROM winners {FILTER})"
        );
        let arguments = params![key.task, key.device, key.isa, key.threads as i64, schedule];
        Ok(self.rows(&query, arguments, |row| row.get(0))?.pop().flatten())
    }

    /// The key and text of each task whose expression differs from this one only in digits, which
    /// usually means the same operator at another size.
    pub fn family(&self, expression: &str) -> Result<Vec<(String, TaskText)>, Error> {
        // This must match the expression of the index `tasks_by_family`, or SQLite will not use it.
        let column = ('0'..='9').fold("expression".to_owned(), |inner, digit| {
            format!("replace({inner}, '{digit}', '')")
        });
        self.tasks(
            &format!("{column} = ?"),
            &expression.replace(|letter: char| letter.is_ascii_digit(), ""),
        )
    }

    /// The key and text of each task whose expression contains `text`.
    pub fn tasks_with(&self, text: &str) -> Result<Vec<(String, TaskText)>, Error> {
        self.tasks("instr(expression, ?)", text)
    }

    fn tasks(&self, condition: &str, argument: &str) -> Result<Vec<(String, TaskText)>, Error> {
        self.rows(
            &format!("SELECT key, expression, layouts FROM tasks WHERE {condition} ORDER BY key"),
            [argument],
            |row| Ok((row.get(0)?, TaskText { expression: row.get(1)?, layouts: row.get(2)? })),
        )
    }

    /// Runs a query whose parameters are the four fields of `key`.
    fn select<T>(
        &self,
        query: &str,
        key: &Key,
        record: impl Fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        self.rows(query, params![key.task, key.device, key.isa, key.threads as i64], record)
    }

    pub(crate) fn rows<T>(
        &self,
        query: &str,
        arguments: impl Params,
        record: impl Fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let rows = || -> rusqlite::Result<_> {
            self.connection.prepare_cached(query)?.query_map(arguments, record)?.collect()
        };
        rows().map_err(|error| self.error(error))
    }

    /// Begins a transaction that takes the write lock at once, so that SQLite waits for other
    /// writers rather than failing later.
    pub(crate) fn begin_writing(&self) -> rusqlite::Result<Transaction<'_>> {
        Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
    }

    /// Runs `insert` in a transaction that also stores the task's text if it is new.
    fn write(
        &self,
        key: &Key,
        task: &TaskText,
        insert: impl FnOnce(&Transaction) -> rusqlite::Result<()>,
    ) -> Result<(), Error> {
        let commit = || {
            let transaction = self.begin_writing()?;
            transaction.execute(
                "INSERT OR IGNORE INTO tasks (key, expression, layouts) VALUES (?, ?, ?)",
                params![key.task, task.expression, task.layouts],
            )?;
            insert(&transaction)?;
            transaction.commit()
        };
        commit().map_err(|error| self.error(error))
    }

    pub(crate) fn error(&self, error: rusqlite::Error) -> Error {
        Error { path: self.path.clone(), cause: error.into() }
    }
}

fn latest_winner(
    connection: &Connection,
    key: &Key,
    exact_only: bool,
) -> rusqlite::Result<Option<Winner>> {
    let mut statement = connection.prepare_cached(
        "SELECT schedule, seconds, exact FROM winners
         WHERE task = ? AND device = ? AND isa = ? AND threads = ? AND iif(?, exact, overall)
         ORDER BY time DESC, id DESC LIMIT 1",
    )?;
    let latest = statement
        .query_row(params![key.task, key.device, key.isa, key.threads as i64, exact_only], |row| {
            Ok(Winner { schedule: row.get(0)?, seconds: row.get(1)?, exact: row.get(2)? })
        });
    latest.optional()
}

fn print_knobs(knobs: &[u16]) -> String {
    knobs.iter().map(u16::to_string).collect::<Vec<_>>().join(" ")
}

fn parse_knobs(text: &str) -> Option<Vec<u16>> {
    text.split_whitespace().map(|knob| knob.parse().ok()).collect()
}
