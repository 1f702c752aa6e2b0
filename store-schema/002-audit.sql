-- The way from a file to the builds that it is part of. gc leaves all of this alone.

CREATE TABLE stage_outputs (
    output     BLOB NOT NULL,
    provenance BLOB NOT NULL,
    PRIMARY KEY (output, provenance)
) STRICT, WITHOUT ROWID;

-- The directories of targets and of what scripts made. One is here only if those under it are.
CREATE TABLE listings (
    id       INTEGER PRIMARY KEY,
    digest   BLOB NOT NULL UNIQUE,
    encoding BLOB NOT NULL
) STRICT;

-- The digest of each file and directory in each listing.
CREATE TABLE listed (
    child   BLOB NOT NULL,
    listing INTEGER NOT NULL,
    PRIMARY KEY (child, listing)
) STRICT, WITHOUT ROWID;

CREATE TABLE build_ids (
    file     BLOB PRIMARY KEY,
    build_id BLOB NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX files_by_build_id ON build_ids (build_id);

-- What each target was last built as, which a dry run compares with.
CREATE TABLE latest_builds (
    target     TEXT PRIMARY KEY,
    provenance BLOB NOT NULL
) STRICT, WITHOUT ROWID;
DROP INDEX provenance_by_target;
