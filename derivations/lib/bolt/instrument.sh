#!/bin/sh
# Usage: instrument.sh INPUT OUTPUT
# Instruments the functions whose addresses are in /in/functions.
set -eu

# BOLT numbers local symbols that share a name, as NAME/1, NAME/2 and so on.
llvm-nm --defined-only --no-sort "$1" | awk '
    NR == FNR { executed[$1]; next }
    { copies[$3]++ }
    $1 in executed { wanted[$3] }
    END { for (name in wanted) { print name; for (n = 1; n <= copies[name]; n++) print name "/" n } }
' /in/functions - >names

llvm-bolt "$1" -o "$2" --instrument --funcs-file-no-regex=names --bolt-info=false --no-threads \
    --instrumentation-file=/dev/shm/raw/bolt --instrumentation-file-append-pid --instrumentation-binpath=/proc/self/exe
