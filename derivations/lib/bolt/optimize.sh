#!/bin/sh
# Usage: optimize.sh INPUT OUTPUT
# Optimises with /in/bolt-profile, and fails if that does not fit most of the functions that it names.
set -eu

[ -f /in/bolt-profile ] && profiled=$(awk '$1 == 1 && !($2 in seen) { seen[$2]; count++ } END { print count }' /in/bolt-profile)
if [ -z "${profiled-}" ]; then
    echo "error: the BOLT profile is not an .fdata file with counts in it" >&2
    exit 1
fi

status=0
# shellcheck disable=SC2086 # BOLT_FLAGS is a list of words
llvm-bolt "$1" -o "$2" --data=/in/bolt-profile --bolt-info=false --thread-count="$CAIRN_JOBS" $BOLT_FLAGS >log 2>&1 || status=$?
cat log
[ "$status" = 0 ] || exit "$status"

awk -v profiled="$profiled" '
    /have non-empty execution profile/ { fits += $2 }
    /of all profiled\) functions? ha(s|ve) invalid/ { fits -= $2 }
    END {
        printf "the BOLT profile fits %d functions, and holds branches of %d\n", fits, profiled
        if (2 * fits < profiled) { print "error: the BOLT profile is of another executable"; exit 1 }
    }' log
