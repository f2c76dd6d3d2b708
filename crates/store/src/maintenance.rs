//! Summarizing, verifying and pruning a database.

use crate::{Database, Error, Key, format};

/// An overview of the records under one key.
#[derive(Clone, Debug, PartialEq)]
pub struct KeySummary {
    pub key: Key,
    pub expression: String,
    pub trials: usize,
    /// The time of the key's winner, if it has one.
    pub seconds: Option<f64>,
}

/// A number of rows for each table of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub trials: usize,
    pub winners: usize,
    pub layouts: usize,
}

impl Counts {
    pub fn records(self) -> usize {
        self.trials + self.winners + self.layouts
    }
}

impl Database {
    /// A summary of each key, sorted by device, instruction set, threads and task.
    pub fn summaries(&self) -> Result<Vec<KeySummary>, Error> {
        let mut summaries = self.rows(
            "SELECT task, device, isa, threads, expression, sum(is_trial) FROM (
                SELECT task, device, isa, threads, 1 AS is_trial FROM trials
                UNION ALL SELECT task, device, isa, threads, 0 FROM winners
             ) JOIN tasks ON key = task GROUP BY 2, 3, 4, 1 ORDER BY 2, 3, 4, 1",
            [],
            |row| {
                let (threads, trials) =
                    (row.get::<_, u32>(3)? as usize, row.get::<_, u32>(5)? as usize);
                let key = Key { task: row.get(0)?, device: row.get(1)?, isa: row.get(2)?, threads };
                Ok(KeySummary { key, expression: row.get(4)?, trials, seconds: None })
            },
        )?;
        for summary in &mut summaries {
            summary.seconds = self.winner(&summary.key, false)?.map(|winner| winner.seconds);
        }
        Ok(summaries)
    }

    /// Checks every page, index and constraint.
    pub fn verify(&self) -> Result<(), Error> {
        format::verify(&self.connection, "integrity_check")
            .map_err(|cause| Error { path: self.path().to_owned(), cause })
    }

    /// Deletes each key's timed trials except the fastest `kept`, and the winners and layouts that
    /// later ones have replaced. Failures stay, so that a schedule that gave wrong results is not
    /// tried again. Returns how many rows were deleted or, in a dry run, would be.
    pub fn prune(&self, kept: u32, is_dry_run: bool) -> Result<Counts, Error> {
        let ranked = |table: &str, key: &str, order: &str, filter: &str, most: u32| {
            format!(
                "SELECT id FROM (
                    SELECT id, row_number() OVER (PARTITION BY {key}, device, isa, threads ORDER BY {order}) AS place
                    FROM {table} WHERE {filter}
                 ) WHERE place <= {most}"
            )
        };
        let latest = |table, key, filter| ranked(table, key, "time DESC, id DESC", filter, 1);
        let fastest = ranked("trials", "task", "seconds, id", "seconds NOT NULL", kept);
        let [overall, exact] = ["overall", "exact"].map(|flag| latest("winners", "task", flag));
        let prune = || {
            let transaction = self.begin_writing()?;
            let delete = |rows: String| transaction.execute(&format!("DELETE FROM {rows}"), []);
            let counts = Counts {
                trials: delete(format!("trials WHERE seconds NOT NULL AND id NOT IN ({fastest})"))?,
                winners: delete(format!("winners WHERE id NOT IN ({overall} UNION {exact})"))?,
                layouts: delete(format!(
                    "layouts WHERE id NOT IN ({})",
                    latest("layouts", "graph", "1")
                ))?,
            };
            if !is_dry_run {
                transaction.commit()?;
                self.connection.execute_batch("VACUUM")?;
            }
            Ok(counts)
        };
        prune().map_err(|error| self.error(error))
    }
}
