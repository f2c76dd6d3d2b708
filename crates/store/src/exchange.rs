//! Self-contained records, and merging them from one database into another.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use rusqlite::{ErrorCode, Row, Transaction, params};
use serde::{Deserialize, Serialize};

use crate::{Database, Error, schema};

/// A row together with the text of its task. As JSON, it is one line of an exported file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: i64,
    pub task: String,
    pub device: String,
    pub isa: String,
    pub threads: u32,
    pub release: String,
    pub time: i64,
    #[serde(flatten)]
    pub body: RecordBody,
    /// This and `layouts` are empty for [`RecordBody::Layouts`], whose `task` stands for a whole graph.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub expression: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub layouts: String,
}

/// The fields that depend on which table a record belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RecordBody {
    Trial {
        schedule: String,
        space: Option<String>,
        knobs: Option<String>,
        seconds: Option<f64>,
        failure: Option<String>,
    },
    Winner {
        schedule: String,
        seconds: f64,
        exact: bool,
        overall: bool,
    },
    Layouts {
        sides: String,
    },
}

/// The outcome of an import or a merge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub added: usize,
    /// How many records the database already had.
    pub known: usize,
    /// The position of each invalid record, counted from 1, and what is wrong with it.
    pub faults: Vec<(usize, String)>,
}

type BodyReader = fn(&Row) -> rusqlite::Result<RecordBody>;

const TABLES: [(&str, BodyReader); 3] = [
    ("SELECT * FROM trials JOIN tasks ON key = task ORDER BY id", |row| {
        Ok(RecordBody::Trial {
            schedule: row.get("schedule")?,
            space: row.get("space")?,
            knobs: row.get("knobs")?,
            seconds: row.get("seconds")?,
            failure: row.get("failure")?,
        })
    }),
    ("SELECT * FROM winners JOIN tasks ON key = task ORDER BY id", |row| {
        Ok(RecordBody::Winner {
            schedule: row.get("schedule")?,
            seconds: row.get("seconds")?,
            exact: row.get("exact")?,
            overall: row.get("overall")?,
        })
    }),
    ("SELECT *, graph AS task, '' AS expression, '' AS layouts FROM layouts ORDER BY id", |row| {
        Ok(RecordBody::Layouts { sides: row.get("sides")? })
    }),
];

fn read(row: &Row, body: BodyReader) -> rusqlite::Result<Record> {
    Ok(Record {
        format: schema::VERSION,
        task: row.get("task")?,
        device: row.get("device")?,
        isa: row.get("isa")?,
        threads: row.get("threads")?,
        release: row.get("release")?,
        time: row.get("time")?,
        body: body(row)?,
        expression: row.get("expression")?,
        layouts: row.get("layouts")?,
    })
}

impl Database {
    /// Visits the trials, the winners and then the layouts, each in the order in which they were
    /// added.
    pub fn for_each_record<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let to_error = |error| self.error(error);
        for (query, body) in TABLES {
            let mut statement = self.connection.prepare(query).map_err(to_error)?;
            for record in statement.query_map([], |row| read(row, body)).map_err(to_error)? {
                visit(record.map_err(to_error)?)?;
            }
        }
        Ok(())
    }

    /// Adds, in one transaction, the wanted records of `other` that this database lacks.
    pub fn merge(&self, other: &Self, is_wanted: impl Fn(&Record) -> bool) -> Result<Tally, Error> {
        let (mut importer, mut position) = (RecordImporter::begin(self)?, 0);
        other.for_each_record(|record| {
            position += 1;
            if is_wanted(&record) { importer.offer(position, &record) } else { Ok(()) }
        })?;
        importer.finish()
    }
}

/// Adds records in one transaction, and skips those that the database already has.
pub(crate) struct RecordImporter<'a> {
    database: &'a Database,
    transaction: Transaction<'a>,
    /// For each [`identity`], how many stored copies no incoming record has matched yet. Copies are
    /// counted because two trials can be equal in every column, and both must survive an export.
    unmatched: HashMap<u64, usize>,
    hasher: RandomState,
    pub tally: Tally,
}

/// A hash that identifies a record. It leaves out the task's text, of which the database keeps only
/// one version.
fn identity(hasher: &RandomState, record: &Record) -> u64 {
    let Record { task, device, isa, threads, release, time, body, .. } = record;
    hasher.hash_one((task, device, isa, threads, release, time, format!("{body:?}")))
}

impl<'a> RecordImporter<'a> {
    pub fn begin(database: &'a Database) -> Result<Self, Error> {
        let transaction = database.begin_writing().map_err(|error| database.error(error))?;
        let (mut unmatched, hasher) = (HashMap::new(), RandomState::new());
        database.for_each_record(|record| {
            *unmatched.entry(identity(&hasher, &record)).or_default() += 1;
            Ok::<_, Error>(())
        })?;
        Ok(Self { database, transaction, unmatched, hasher, tally: Tally::default() })
    }

    /// Adds `record` unless it is known or invalid, and counts it in the tally.
    pub fn offer(&mut self, position: usize, record: &Record) -> Result<(), Error> {
        if let Some(copies @ 1..) = self.unmatched.get_mut(&identity(&self.hasher, record)) {
            *copies -= 1;
            self.tally.known += 1;
            return Ok(());
        }
        match self.insert(record) {
            Ok(()) => self.tally.added += 1,
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                self.tally.faults.push((position, format!("it has an impossible value ({error})")));
            }
            Err(error) => return Err(self.database.error(error)),
        }
        Ok(())
    }

    fn insert(&self, record: &Record) -> rusqlite::Result<()> {
        let Record { task, device, isa, threads, release, time, body, .. } = record;
        let run = |query, arguments: &[&dyn rusqlite::ToSql]| {
            self.transaction.prepare_cached(query)?.execute(arguments).map(drop)
        };
        if !matches!(body, RecordBody::Layouts { .. }) {
            run(
                "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)",
                params![task, record.expression, record.layouts],
            )?;
        }
        match body {
            RecordBody::Trial { schedule, space, knobs, seconds, failure } => run(
                "INSERT INTO trials
                 (task, device, isa, threads, release, time, schedule, space, knobs, seconds, failure)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![task, device, isa, threads, release, time, schedule, space, knobs, seconds, failure],
            ),
            RecordBody::Winner { schedule, seconds, exact, overall } => run(
                "INSERT INTO winners
                 (task, device, isa, threads, release, time, schedule, seconds, exact, overall)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![task, device, isa, threads, release, time, schedule, seconds, exact, overall],
            ),
            RecordBody::Layouts { sides } => run(
                "INSERT INTO layouts (graph, device, isa, threads, release, time, sides)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![task, device, isa, threads, release, time, sides],
            ),
        }
    }

    pub fn finish(self) -> Result<Tally, Error> {
        self.transaction.commit().map_err(|error| self.database.error(error))?;
        Ok(self.tally)
    }
}
