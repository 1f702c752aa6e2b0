-- Blobs laid end to end. A small pack lives here, in `bytes`, so that it is committed together
-- with its rows and needs no sync of its own. A larger one is the file packs/<id in hex>.
CREATE TABLE packs (
    id    INTEGER PRIMARY KEY,
    size  INTEGER NOT NULL,
    bytes BLOB
) STRICT;

-- Every file and directory. A directory is here only if all that it holds is.
CREATE TABLE blobs (
    digest       BLOB PRIMARY KEY,
    is_directory INTEGER NOT NULL,
    size         INTEGER NOT NULL,
    compressed   INTEGER NOT NULL, -- zstd, in one or more frames
    pack         INTEGER NOT NULL,
    offset       INTEGER NOT NULL,
    length       INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The columns after `payload` repeat parts of it, for look-ups and for gc.
CREATE TABLE receipts (
    id          BLOB NOT NULL UNIQUE,
    signer      BLOB NOT NULL,
    signature   BLOB NOT NULL,
    payload     BLOB NOT NULL,
    key         BLOB NOT NULL,
    output      BLOB NOT NULL,
    log         BLOB,
    is_download INTEGER NOT NULL,
    wall_ms     INTEGER NOT NULL,
    chosen      INTEGER NOT NULL DEFAULT 0,
    last_used   INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;
CREATE INDEX receipts_by_key ON receipts (key);
CREATE INDEX receipts_by_output ON receipts (output);

CREATE TABLE provenance (
    id        BLOB NOT NULL UNIQUE,
    signer    BLOB NOT NULL,
    signature BLOB NOT NULL,
    payload   BLOB NOT NULL,
    target    TEXT NOT NULL,
    output    BLOB NOT NULL
) STRICT;
CREATE INDEX provenance_by_output ON provenance (output);
CREATE INDEX provenance_by_target ON provenance (target);

-- Result links. One keeps its output for as long as it points there.
CREATE TABLE links (
    path   BLOB PRIMARY KEY,
    output BLOB NOT NULL
) STRICT;

-- What `cairn add` imported. gc treats it as it does downloads.
CREATE TABLE added (
    digest BLOB PRIMARY KEY
) STRICT;

-- For each local path that was imported: its tree, and the digests of its files by inode and times.
CREATE TABLE stat_caches (
    path  BLOB PRIMARY KEY,
    tree  BLOB NOT NULL,
    files BLOB NOT NULL
) STRICT;

-- The latest run of a script under each name: for estimates, and to find a failure again.
CREATE TABLE attempts (
    name    TEXT PRIMARY KEY,
    key     BLOB NOT NULL,
    wall_ms INTEGER -- of the latest run that succeeded
) STRICT;
