-- JSON is kept as text: jsonb refuses U+0000 and rewrites numbers. Times are milliseconds since 1970.
-- `check` expects every table, index, named constraint, function and trigger that a migration creates.
CREATE TABLE pausemesh.heads (
    number       bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT heads_by_number PRIMARY KEY,
    id           text COLLATE "C" NOT NULL,
    revision     bigint NOT NULL,
    owner        text COLLATE "C" NOT NULL,
    thread       text COLLATE "C",
    stage        text COLLATE "C" NOT NULL,
    deadline     bigint,
    listed_until bigint NOT NULL,
    state        text NOT NULL
);
CREATE UNIQUE INDEX heads_by_id ON pausemesh.heads (id);
CREATE INDEX heads_by_stage ON pausemesh.heads (stage, number);
CREATE INDEX heads_by_owner ON pausemesh.heads (owner, number);
CREATE INDEX heads_by_thread ON pausemesh.heads (thread, number) WHERE thread IS NOT NULL;
CREATE INDEX heads_by_deadline ON pausemesh.heads (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX heads_by_listing ON pausemesh.heads (listed_until);

CREATE TABLE pausemesh.events (
    number  bigint NOT NULL,
    version bigint NOT NULL,
    event   text NOT NULL,
    CONSTRAINT events_by_version PRIMARY KEY (number, version)
);

-- `tag` is part of a cursor. It exposes one from another store, or from after the backup that was restored.
CREATE TABLE pausemesh.feed (
    position bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT feed_by_position PRIMARY KEY,
    number   bigint NOT NULL,
    version  bigint NOT NULL,
    tag      integer NOT NULL DEFAULT floor(random() * 1e9)
);
CREATE INDEX feed_by_number ON pausemesh.feed (number);

CREATE TABLE pausemesh.marks (
    number bigint NOT NULL,
    name   text COLLATE "C" NOT NULL,
    value  text NOT NULL,
    CONSTRAINT marks_by_name PRIMARY KEY (number, name)
);
CREATE UNIQUE INDEX marks_unique ON pausemesh.marks (name) WHERE name LIKE 'pause:%';

CREATE TABLE pausemesh.records (
    namespace  text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    revision   bigint NOT NULL,
    expires_at bigint,
    value      text NOT NULL,
    CONSTRAINT records_by_key PRIMARY KEY (namespace, key)
);
CREATE INDEX records_by_expiry ON pausemesh.records (expires_at) WHERE expires_at IS NOT NULL;

-- The time is the database's, unless a test gives one.
CREATE FUNCTION pausemesh.now(given bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(given, floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint)
$$;

-- For this transaction only, so that it holds behind a pooler and leaves a borrowed connection as it was.
CREATE FUNCTION pausemesh.be_durable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END
$$;

-- Every writer locks all its ids and unique marks first, in one order, so writers cannot deadlock.
-- Row locks would not cover what is yet to be created. The server has room for only so many locks,
-- so a very large commit takes one that keeps every other writer out.
CREATE FUNCTION pausemesh.lock_names(names text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(names) > 512 THEN
        PERFORM pg_advisory_xact_lock(1886217473, 1);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(1886217473, 1);
        PERFORM pg_advisory_xact_lock(1886217474, hash)
        FROM (SELECT DISTINCT hashtext(name) AS hash FROM unnest(names) AS name ORDER BY 1) AS sorted;
    END IF;
END
$$;

-- A shared commit. Returns a letter for each member: t if all of it went in, f if none did.
--   members: for each, the index of its last write
--   writes:  ten items each: the eight columns of a head, then the index of its last event and last mark
--   events:  version, event
--   marks:   name, value
-- Scans are ruled out since a plan that was made while a table was small is kept as it grows.
CREATE FUNCTION pausemesh.commit(names text[], members text[], writes text[], events text[], marks text[])
RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' SET enable_seqscan = off SET jit = off AS $$
DECLARE
    outcomes text := '';
    first_write integer := 1;
    last_write integer;
    fits boolean;
    numbers bigint[];
    head bigint;
    present bigint;
    at integer;
BEGIN
    PERFORM pausemesh.be_durable(), pausemesh.lock_names(names);
    FOREACH last_write IN ARRAY members LOOP
        -- The locks are held, so checking everything first makes it all or nothing without a savepoint.
        fits := true;
        numbers := '{}';
        FOR w IN first_write..last_write LOOP
            at := (w - 1) * 10;
            SELECT h.number, h.revision INTO head, present FROM pausemesh.heads h WHERE h.id = writes[at + 1];
            numbers[w] := head;
            fits := coalesce(present, 0) + 1 = writes[at + 2]::bigint;
            FOR m IN coalesce(writes[at]::integer, 0) + 1..writes[at + 10]::integer LOOP
                IF fits AND starts_with(marks[2 * m - 1], 'pause:') THEN
                    fits := NOT EXISTS (
                        SELECT FROM pausemesh.marks k
                        WHERE k.name = marks[2 * m - 1] AND k.name LIKE 'pause:%' AND k.number IS DISTINCT FROM head
                    );
                END IF;
            END LOOP;
            EXIT WHEN NOT fits;
        END LOOP;
        FOR w IN first_write..last_write LOOP
            EXIT WHEN NOT fits;
            at := (w - 1) * 10;
            head := numbers[w];
            IF head IS NULL THEN
                INSERT INTO pausemesh.heads (id, revision, owner, thread, stage, deadline, listed_until, state)
                VALUES (
                    writes[at + 1], writes[at + 2]::bigint, writes[at + 3], writes[at + 4],
                    writes[at + 5], writes[at + 6]::bigint, writes[at + 7]::bigint, writes[at + 8]
                ) RETURNING number INTO head;
            ELSE
                UPDATE pausemesh.heads
                SET revision = writes[at + 2]::bigint, stage = writes[at + 5], deadline = writes[at + 6]::bigint,
                    listed_until = writes[at + 7]::bigint, state = writes[at + 8]
                WHERE number = head;
            END IF;
            FOR e IN coalesce(writes[at - 1]::integer, 0) + 1..writes[at + 9]::integer LOOP
                INSERT INTO pausemesh.events VALUES (head, events[2 * e - 1]::bigint, events[2 * e]);
            END LOOP;
            FOR m IN coalesce(writes[at]::integer, 0) + 1..writes[at + 10]::integer LOOP
                INSERT INTO pausemesh.marks VALUES (head, marks[2 * m - 1], marks[2 * m])
                ON CONFLICT (number, name) DO UPDATE SET value = excluded.value;
            END LOOP;
        END LOOP;
        outcomes := outcomes || CASE WHEN fits THEN 't' ELSE 'f' END;
        first_write := last_write + 1;
    END LOOP;
    RETURN outcomes;
END
$$;

CREATE FUNCTION pausemesh.remove(its_id text, its_revision bigint)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' SET enable_seqscan = off SET jit = off AS $$
DECLARE
    head bigint;
BEGIN
    PERFORM pausemesh.be_durable(), pausemesh.lock_names(ARRAY[its_id]);
    DELETE FROM pausemesh.heads
    WHERE id = its_id AND revision = its_revision AND stage NOT IN ('pending', 'unclaimed', 'held', 'lost')
    RETURNING number INTO head;
    DELETE FROM pausemesh.feed WHERE number = head;
    DELETE FROM pausemesh.events WHERE number = head;
    DELETE FROM pausemesh.marks WHERE number = head;
    RETURN head IS NOT NULL;
END
$$;

-- An event gets its position only as its transaction commits, under a lock that lasts until it is visible.
-- So positions appear in order, a reader skips nothing, and an open transaction holds no other back.
-- NOTIFY makes commits take turns at this point anyway.
CREATE FUNCTION pausemesh.join_feed() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1886217473, 2), pg_notify('pausemesh', '');
    INSERT INTO pausemesh.feed (number, version) VALUES (NEW.number, NEW.version);
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER events_join_the_feed AFTER INSERT ON pausemesh.events
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pausemesh.join_feed();

CREATE FUNCTION pausemesh.write_durably() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pausemesh.be_durable();
    RETURN NULL;
END
$$;
CREATE TRIGGER records_are_durable BEFORE INSERT OR UPDATE OR DELETE ON pausemesh.records
EXECUTE FUNCTION pausemesh.write_durably();

-- These guard against the owner's mistakes. A runtime role has no grant that reaches them.
CREATE FUNCTION pausemesh.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', TG_ARGV[0];
END
$$;
CREATE TRIGGER events_are_not_rewritten BEFORE UPDATE OR TRUNCATE ON pausemesh.events
EXECUTE FUNCTION pausemesh.refuse('the log is append-only');
CREATE TRIGGER the_feed_is_not_rewritten BEFORE UPDATE OR TRUNCATE ON pausemesh.feed
EXECUTE FUNCTION pausemesh.refuse('the log is append-only');
CREATE TRIGGER heads_are_not_truncated BEFORE TRUNCATE ON pausemesh.heads
EXECUTE FUNCTION pausemesh.refuse('an unfinished continuation is never removed');
CREATE TRIGGER only_finished_heads_leave BEFORE DELETE ON pausemesh.heads
FOR EACH ROW WHEN (OLD.stage IN ('pending', 'unclaimed', 'held', 'lost'))
EXECUTE FUNCTION pausemesh.refuse('an unfinished continuation is never removed');

CREATE FUNCTION pausemesh.refuse_while_headed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pausemesh.heads WHERE number = OLD.number) THEN
        RAISE EXCEPTION 'the log is append-only';
    END IF;
    RETURN OLD;
END
$$;
CREATE TRIGGER events_leave_only_with_their_head BEFORE DELETE ON pausemesh.events
FOR EACH ROW EXECUTE FUNCTION pausemesh.refuse_while_headed();
CREATE TRIGGER positions_leave_only_with_their_head BEFORE DELETE ON pausemesh.feed
FOR EACH ROW EXECUTE FUNCTION pausemesh.refuse_while_headed();

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pausemesh FROM PUBLIC;
