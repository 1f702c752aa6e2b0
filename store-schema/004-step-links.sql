-- The steps that each derivation ran or replayed, so that a push sends those and no others.
-- `name` is the digest of the derivation's name. For steps that were uploaded, `key` repeats it.
CREATE TABLE step_links (
    key  BLOB NOT NULL,
    name BLOB NOT NULL,
    step BLOB NOT NULL,
    UNIQUE (step, key)
) STRICT;
CREATE INDEX step_links_by_key ON step_links (key);
CREATE INDEX step_links_by_name ON step_links (name);

CREATE TRIGGER unlink_step AFTER DELETE ON steps BEGIN
    DELETE FROM step_links WHERE step = old.id;
END;
