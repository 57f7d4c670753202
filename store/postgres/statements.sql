-- Only text, text[], integers and booleans cross the wire, so a borrowed pool's JSON codecs do not matter.
-- Whatever writes must read from {this_release}, or the database refuses it: see migration 2.

-- name: load
SELECT pausemesh.now($2), revision, state, (
    SELECT array_agg(ARRAY[name, value]) FROM pausemesh.marks WHERE marks.number = head.number AND name = ANY ($3)
) FROM unnest($1::text[]) WITH ORDINALITY AS asked (id, place)
LEFT JOIN LATERAL (SELECT * FROM pausemesh.heads WHERE heads.id = asked.id LIMIT 1) AS head ON true
ORDER BY place;

-- name: load_with_all_marks
SELECT pausemesh.now($2), revision, state, (
    SELECT array_agg(ARRAY[name, value]) FROM pausemesh.marks WHERE marks.number = heads.number
) FROM (SELECT) AS always LEFT JOIN pausemesh.heads ON id = $1;

-- name: read_ahead
-- Each part is looked up by its key, whatever the planner's statistics say.
SELECT pausemesh.now($2), revision, state,
    (SELECT array_agg(ARRAY[name, value]) FROM pausemesh.marks WHERE number = head.number),
    ARRAY(SELECT event FROM pausemesh.events WHERE number = head.number ORDER BY version)
FROM unnest($1::text[]) AS asked (id),
LATERAL (SELECT * FROM pausemesh.heads WHERE heads.id = asked.id LIMIT 1) AS head
WHERE octet_length(state)
    + (SELECT sum(octet_length(event)) FROM pausemesh.events WHERE number = head.number)
    + (SELECT coalesce(sum(octet_length(name) + octet_length(value)), 0) FROM pausemesh.marks WHERE number = head.number)
    <= $3;

-- name: find
SELECT id FROM pausemesh.heads
WHERE number = (SELECT number FROM pausemesh.marks WHERE name = $1 AND name LIKE 'pause:%');

-- name: find_last
SELECT (SELECT id FROM pausemesh.heads WHERE number = marks.number), name FROM pausemesh.marks
WHERE name >= $1 AND name < $1 || '~' AND name LIKE 'pause:%' ORDER BY name DESC LIMIT 1;

-- name: commit
SELECT pausemesh.commit($1, $2, $3, $4, $5) FROM {this_release};

-- name: remove
SELECT pausemesh.remove($1, $2) FROM {this_release};

-- name: due
SELECT id FROM pausemesh.heads WHERE deadline <= pausemesh.now($1) ORDER BY deadline LIMIT $2;

-- name: events
SELECT event FROM (
    SELECT version, event, sum(octet_length(event)) OVER (ORDER BY version) - octet_length(event) AS earlier
    FROM pausemesh.events
    WHERE number = (SELECT number FROM pausemesh.heads WHERE id = $1) AND version <= $2 AND version > $3
    ORDER BY version LIMIT $4
) AS next WHERE earlier < $5 ORDER BY version;

-- name: exists
SELECT 1 FROM pausemesh.heads WHERE id = $1;

-- name: feed
WITH given AS MATERIALIZED (
    SELECT coalesce(
        (SELECT tag = $2 FROM pausemesh.feed WHERE position = $1),
        $1 <= (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM pausemesh.feed_position_seq)
    ) AS issued
), found AS MATERIALIZED (
    SELECT issued, position, tag, CASE
        WHEN $4::text IS NULL OR $4 = (SELECT owner FROM pausemesh.heads WHERE number = next.number)
        THEN (SELECT event FROM pausemesh.events WHERE number = next.number AND version = next.version)
    END AS event
    FROM given LEFT JOIN (SELECT * FROM pausemesh.feed WHERE position > $1 ORDER BY position LIMIT $3) AS next ON issued
)
SELECT issued, position, tag, event FROM (
    SELECT *, sum(octet_length(event)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS earlier
    FROM found
) AS sized WHERE coalesce(earlier, 0) < $5 ORDER BY position;

-- name: end
SELECT position, tag FROM pausemesh.feed ORDER BY position DESC LIMIT 1;

-- name: changed
SELECT (SELECT coalesce(max(position), 0) FROM pausemesh.feed),
    (SELECT tag FROM pausemesh.feed ORDER BY position DESC LIMIT 1), ARRAY(
    SELECT coalesce((SELECT ARRAY[id, owner] FROM pausemesh.heads WHERE number = feed.number), ARRAY['', ''])
    FROM pausemesh.feed WHERE position > $1 ORDER BY position LIMIT $2
);

-- name: get_record
SELECT key, value, revision FROM pausemesh.records
WHERE namespace = $2 AND key = $3 AND (expires_at IS NULL OR expires_at > pausemesh.now($1));

-- name: scan_records
SELECT key, value, revision FROM pausemesh.records
WHERE namespace = $2 AND key < $3 AND (expires_at IS NULL OR expires_at > pausemesh.now($1)) ORDER BY key;

-- name: insert_record
INSERT INTO pausemesh.records (namespace, key, revision, value, expires_at)
SELECT $2, $3, 1, $4, $5 FROM {this_release}
ON CONFLICT (namespace, key) DO UPDATE SET revision = 1, value = $4, expires_at = $5
WHERE records.expires_at <= pausemesh.now($1) RETURNING true;

-- name: update_record
UPDATE pausemesh.records SET revision = revision + 1, value = $4, expires_at = $5 FROM {this_release}
WHERE namespace = $2 AND key = $3 AND revision = $6 AND (expires_at IS NULL OR expires_at > pausemesh.now($1))
RETURNING true;

-- name: delete_record
DELETE FROM pausemesh.records USING {this_release}
WHERE namespace = $2 AND key = $3 AND revision = coalesce($4, revision)
    AND (expires_at IS NULL OR expires_at > pausemesh.now($1))
RETURNING true;

-- name: purge_records
DELETE FROM pausemesh.records USING {this_release} WHERE (namespace, key) IN (
    SELECT namespace, key FROM pausemesh.records WHERE expires_at <= pausemesh.now($1)
    ORDER BY expires_at LIMIT 10000 FOR UPDATE SKIP LOCKED
);

-- name: server
SELECT current_user::text, current_setting('server_encoding'), current_setting('transaction_read_only'),
    current_setting('session_replication_role');

-- name: objects
-- Kind, name, whether it is in working order, a function's body or a trigger's table, and the grants held.
WITH home AS (SELECT oid FROM pg_namespace WHERE nspname = 'pausemesh')
SELECT 'schema', 'pausemesh', true, '', CASE WHEN has_schema_privilege(oid, 'USAGE') THEN 'USAGE' ELSE '' END FROM home
UNION ALL
SELECT CASE relkind WHEN 'S' THEN 'sequence' ELSE 'table' END, relname::text, relpersistence = 'p', '', (
    SELECT coalesce(string_agg(held, ' '), '') FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS held
    WHERE has_table_privilege(pg_class.oid, held)
) FROM pg_class WHERE relnamespace = (TABLE home) AND relkind IN ('r', 'S')
UNION ALL
SELECT 'index', relname::text, indisvalid, '', ''
FROM pg_class JOIN pg_index ON indexrelid = oid WHERE relnamespace = (TABLE home)
UNION ALL
SELECT 'function', proname::text, true, prosrc, CASE WHEN has_function_privilege(oid, 'EXECUTE') THEN 'EXECUTE' ELSE '' END
FROM pg_proc WHERE pronamespace = (TABLE home)
UNION ALL
SELECT 'trigger', tgname::text, tgenabled IN ('O', 'A'), relname::text, ''
FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid WHERE relnamespace = (TABLE home);

-- name: applied
SELECT number, checksum FROM pausemesh.migrations ORDER BY number;

-- name: lock_migrations
SELECT pg_advisory_xact_lock(1886217473, 0), CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
    THEN set_config('synchronous_commit', 'on', true)
END;

-- name: create_migrations
CREATE TABLE pausemesh.migrations (
    number     integer PRIMARY KEY,
    checksum   text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: stop_writers
-- Writes under way end first, and those that wait find the migration. See `refuse_older_writers`.
LOCK TABLE pausemesh.heads, pausemesh.records IN EXCLUSIVE MODE;
UPDATE pausemesh.migrations SET checksum = checksum;
SELECT FROM {this_release};

-- name: note_migration
INSERT INTO pausemesh.migrations (number, checksum) VALUES ($1, $2);

-- name: role
-- Its name as an identifier, and whether it has an owner's powers over the log.
SELECT quote_ident(rolname), EXISTS (
    SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'pausemesh' AND (pg_has_role(pg_roles.oid, relowner, 'MEMBER') OR pg_has_role(pg_roles.oid, nspowner, 'MEMBER'))
) FROM pg_roles WHERE rolname::text = $1;

-- name: may_rewrite
SELECT FROM unnest(ARRAY['heads', 'events', 'feed', 'marks', 'migrations']) AS name
WHERE has_table_privilege($1::text::name, 'pausemesh.' || name, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER');

-- name: is_owner
SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'pausemesh.events'::regclass;
