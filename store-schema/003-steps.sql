-- Signed records of steps (steps.md). `files` is the 32-byte digests of what a replay restores, end to end.
CREATE TABLE steps (
    id        BLOB NOT NULL UNIQUE,
    command   BLOB NOT NULL,
    signer    BLOB NOT NULL,
    files     BLOB NOT NULL,
    signature BLOB NOT NULL,
    payload   BLOB NOT NULL
) STRICT;
CREATE INDEX steps_by_command ON steps (command, id, signer);

-- Apart from `steps`, so that a replay does not rewrite a large row. In Unix milliseconds.
CREATE TABLE step_uses (
    id        BLOB PRIMARY KEY,
    last_used INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
