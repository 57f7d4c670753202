-- Events and marks hang on `number`, not on the random id, so that new rows land beside each other.
CREATE TABLE heads (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    revision     INTEGER NOT NULL,
    owner        TEXT NOT NULL,
    thread       TEXT,
    stage        TEXT NOT NULL,
    deadline     INTEGER,
    listed_until INTEGER NOT NULL,
    state        TEXT NOT NULL
);
CREATE INDEX heads_by_thread ON heads (thread) WHERE thread IS NOT NULL;
CREATE INDEX heads_by_deadline ON heads (deadline) WHERE deadline IS NOT NULL;
-- These two begin with a block of 4,096 numbers: `list` passes over a block that has no match in one look-up.
CREATE INDEX heads_by_stage ON heads (number >> 12, stage, owner, deadline);
CREATE INDEX heads_by_listing ON heads (number >> 12, listed_until, owner);

-- AUTOINCREMENT: a position is a cursor in the feed, so it is never reused, even after retention.
CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    number   INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    event    TEXT NOT NULL,
    UNIQUE (number, version)
);

CREATE TABLE marks (
    number INTEGER NOT NULL,
    name   TEXT NOT NULL,
    value  TEXT NOT NULL,
    PRIMARY KEY (number, name)
) WITHOUT ROWID;
CREATE UNIQUE INDEX marks_unique ON marks (name) WHERE name GLOB 'pause:*';

CREATE TABLE records (
    namespace  TEXT NOT NULL,
    key        TEXT NOT NULL,
    revision   INTEGER NOT NULL,
    expires_at INTEGER,
    value      TEXT NOT NULL,
    PRIMARY KEY (namespace, key)
) WITHOUT ROWID;
CREATE INDEX records_by_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;

CREATE TRIGGER events_are_not_updated BEFORE UPDATE ON events
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;

-- REPLACE deletes without firing delete triggers, so it is stopped on its way in.
CREATE TRIGGER events_are_not_replaced BEFORE INSERT ON events
WHEN EXISTS (SELECT 1 FROM events WHERE number = NEW.number AND version = NEW.version)
    OR EXISTS (SELECT 1 FROM events WHERE position = NEW.position)
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;

CREATE TRIGGER events_leave_only_with_their_head BEFORE DELETE ON events
WHEN EXISTS (SELECT 1 FROM heads WHERE number = OLD.number)
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;

CREATE TRIGGER only_finished_heads_leave BEFORE DELETE ON heads
WHEN OLD.stage IN ('pending', 'unclaimed', 'held', 'lost')
BEGIN
    SELECT RAISE(ABORT, 'an unfinished continuation is never removed');
END;

CREATE TRIGGER heads_leave_whole AFTER DELETE ON heads
BEGIN
    DELETE FROM events WHERE number = OLD.number;
    DELETE FROM marks WHERE number = OLD.number;
END;
