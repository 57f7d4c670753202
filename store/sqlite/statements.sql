-- name: load
SELECT revision, state FROM heads WHERE id = ?;

-- name: load_with_marks
SELECT revision, state,
    (SELECT value FROM marks WHERE number = heads.number AND name = ?2),
    (SELECT value FROM marks WHERE number = heads.number AND name = ?3)
FROM heads WHERE id = ?1;

-- name: load_with_all_marks
SELECT revision, state, (SELECT json_group_object(name, value) FROM marks WHERE marks.number = heads.number)
FROM heads WHERE id = ?;

-- name: find
SELECT id FROM marks JOIN heads USING (number) WHERE name = ? AND substr(name, 1, 6) = 'pause:';

-- name: find_last
SELECT id, name FROM marks INDEXED BY marks_unique CROSS JOIN heads USING (number)
WHERE name >= ?1 AND name < ?1 || '~' AND substr(name, 1, 6) = 'pause:' ORDER BY name DESC LIMIT 1;

-- name: revision
SELECT coalesce((SELECT revision FROM heads WHERE id = ?), 0);

-- name: insert_head
-- OR ROLLBACK: any error ends the whole transaction anyway, and this spares a journal for each statement.
INSERT OR ROLLBACK INTO heads (id, revision, owner, thread, stage, deadline, listed_until, state)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING;

-- name: update_head
-- It takes the parameters of insert_head, of which the owner and the thread never change.
UPDATE OR ROLLBACK heads SET revision = ?2, stage = ?5, deadline = ?6, listed_until = ?7, state = ?8
WHERE id = ?1 AND revision = ?2 - 1;

-- name: insert_event
INSERT OR ROLLBACK INTO events (number, version, event) VALUES ((SELECT number FROM heads WHERE id = ?), ?, ?);

-- name: put_mark
INSERT OR ROLLBACK INTO marks (number, name, value) VALUES ((SELECT number FROM heads WHERE id = ?), ?, ?)
ON CONFLICT (number, name) DO UPDATE SET value = excluded.value;

-- name: remove
DELETE FROM heads WHERE id = ? AND revision = ? AND stage NOT IN ('pending', 'unclaimed', 'held', 'lost');

-- name: due
SELECT id FROM heads WHERE deadline <= ? ORDER BY deadline LIMIT ?;

-- name: events
SELECT event FROM events WHERE number = (SELECT number FROM heads WHERE id = ?) AND version <= ? AND version > ?
ORDER BY version LIMIT ?;

-- name: exists
SELECT 1 FROM heads WHERE id = ?;

-- name: feed
SELECT position, CASE WHEN ?3 IS NULL OR owner = ?3 THEN event END
FROM events CROSS JOIN heads USING (number) WHERE position > ?1 ORDER BY position LIMIT ?2;

-- name: changed
SELECT position, id, owner FROM events CROSS JOIN heads USING (number) WHERE position > ? ORDER BY position LIMIT ?;

-- name: end
SELECT coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'events'), 0);

-- name: get_record
SELECT key, value, revision FROM records
WHERE namespace = :namespace AND key = :key AND (expires_at IS NULL OR expires_at > :now);

-- name: scan_records
SELECT key, value, revision FROM records
WHERE namespace = :namespace AND key < :before AND (expires_at IS NULL OR expires_at > :now) ORDER BY key;

-- name: insert_record
INSERT INTO records (namespace, key, revision, expires_at, value) VALUES (:namespace, :key, 1, :expires_at, :value)
ON CONFLICT (namespace, key) DO UPDATE SET revision = 1, expires_at = :expires_at, value = :value
WHERE expires_at <= :now;

-- name: update_record
UPDATE records SET revision = revision + 1, expires_at = :expires_at, value = :value
WHERE namespace = :namespace AND key = :key AND revision = :revision
    AND (expires_at IS NULL OR expires_at > :now);

-- name: delete_record
DELETE FROM records
WHERE namespace = :namespace AND key = :key AND revision = coalesce(:revision, revision)
    AND (expires_at IS NULL OR expires_at > :now);

-- name: any_expired_record
SELECT 1 FROM records WHERE expires_at <= :now LIMIT 1;

-- name: purge_records
DELETE FROM records WHERE expires_at <= :now;

-- name: every_record
SELECT namespace, key, value FROM records WHERE expires_at IS NULL OR expires_at > :now;

-- name: any_broken_record
SELECT 1 FROM records WHERE NOT json_valid(value) LIMIT 1;

-- name: begin_feed
INSERT INTO sqlite_sequence (name, seq)
SELECT 'events', 0 WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'events');

-- name: advance_feed
UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'events';
