-- Each statement that writes names the last migration that its release knows, in the setting
-- `pausemesh.format`, for its own transaction only. So this holds behind a pooler, and needs no grant.
-- Every change of the log begins with its head.
CREATE FUNCTION pausemesh.refuse_older_writers() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest integer := (SELECT max(number) FROM pausemesh.migrations);
BEGIN
    -- Such a transaction cannot see a migration that it waited for, but fails to lock a row that it touched.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM FROM pausemesh.migrations WHERE number = latest FOR SHARE;
    END IF;
    IF coalesce(nullif(current_setting('pausemesh.format', true), ''), '1')::integer < latest THEN
        -- For this class of error, a release that does not know the code advises `pausemesh doctor`.
        RAISE EXCEPTION 'the database was migrated by a newer release of PauseMesh'
        USING ERRCODE = '42PM1', HINT = format('For a repair by hand, first SET pausemesh.format = %s.', latest);
    END IF;
    RETURN CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
END
$$;
REVOKE ALL ON FUNCTION pausemesh.refuse_older_writers FROM PUBLIC;

CREATE TRIGGER writers_of_heads_are_current BEFORE INSERT OR UPDATE OR DELETE ON pausemesh.heads
FOR EACH ROW EXECUTE FUNCTION pausemesh.refuse_older_writers();
CREATE TRIGGER writers_of_records_are_current BEFORE INSERT OR UPDATE OR DELETE ON pausemesh.records
FOR EACH ROW EXECUTE FUNCTION pausemesh.refuse_older_writers();
