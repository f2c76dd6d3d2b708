CREATE TABLE tasks (
    key        TEXT PRIMARY KEY,
    expression TEXT NOT NULL,
    layouts    TEXT NOT NULL
) STRICT;
-- One operator at several sizes differs only in digits.
CREATE INDEX tasks_by_family ON tasks (replace(replace(replace(replace(replace(replace(replace(replace(replace(replace(
    expression, '0', ''), '1', ''), '2', ''), '3', ''), '4', ''), '5', ''), '6', ''), '7', ''), '8', ''), '9', ''));

CREATE TABLE trials (
    id       INTEGER PRIMARY KEY,
    task     TEXT NOT NULL REFERENCES tasks,
    device   TEXT NOT NULL,
    isa      TEXT NOT NULL,
    threads  INTEGER NOT NULL CHECK (threads > 0),
    schedule TEXT NOT NULL,
    space    TEXT,
    knobs    TEXT,
    seconds  REAL CHECK (seconds > 0 AND seconds < 1e999),
    failure  TEXT,
    release  TEXT NOT NULL,
    time     INTEGER NOT NULL DEFAULT (unixepoch()),
    CHECK ((space IS NULL) = (knobs IS NULL)),
    CHECK ((seconds IS NULL) <> (failure IS NULL))
) STRICT;
CREATE INDEX trials_by_key ON trials (task, device, isa, threads);

CREATE TABLE winners (
    id       INTEGER PRIMARY KEY,
    task     TEXT NOT NULL REFERENCES tasks,
    device   TEXT NOT NULL,
    isa      TEXT NOT NULL,
    threads  INTEGER NOT NULL CHECK (threads > 0),
    schedule TEXT NOT NULL,
    seconds  REAL NOT NULL CHECK (seconds > 0 AND seconds < 1e999),
    exact    INTEGER NOT NULL CHECK (exact IN (0, 1)),
    overall  INTEGER NOT NULL CHECK (overall IN (0, 1)),
    release  TEXT NOT NULL,
    time     INTEGER NOT NULL DEFAULT (unixepoch()),
    CHECK (exact OR overall)
) STRICT;
CREATE INDEX winners_by_key ON winners (task, device, isa, threads);

CREATE TABLE layouts (
    id      INTEGER PRIMARY KEY,
    graph   TEXT NOT NULL,
    device  TEXT NOT NULL,
    isa     TEXT NOT NULL,
    threads INTEGER NOT NULL CHECK (threads > 0),
    sides   TEXT NOT NULL,
    release TEXT NOT NULL,
    time    INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;
CREATE INDEX layouts_by_key ON layouts (graph, device, isa);
