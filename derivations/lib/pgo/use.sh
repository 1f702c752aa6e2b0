#!/bin/sh
# Usage: use.sh SCRIPT
# Runs a build that compiles with /in/pgo-profile, and fails if the profile does not fit the result.
set -eu

scratch=/tmp/pgo
mkdir "$scratch"
if [ ! -f /in/pgo-profile ] || ! llvm-profdata show --all-functions /in/pgo-profile >"$scratch/profile" ||
    ! grep -q '^Maximum function count: [1-9]' "$scratch/profile"; then
    echo "error: the PGO profile is not a merged profile (a .profdata file) with counts in it" >&2
    exit 1
fi

# LLVM warns of each function that the profile lacks or describes in another shape. There can be
# thousands, so their names are collected and kept out of the log.
: >"$scratch/unfit"
{ sh -eu -c "$1" 2>&1 || echo $? >"$scratch/failed"; } | mawk -W interactive -v list="$scratch/unfit" '
    / Hash = [0-9]+ up to [0-9]+ count discarded/ { sub(/ Hash = .*/, ""); print $NF >list; hidden = 1; next }
    hidden && /^[0-9]+ warnings? generated\.$/ { hidden = 0; next }
    { print }'
[ ! -e "$scratch/failed" ] || exit "$(cat "$scratch/failed")"

# Only functions that reached the output count, and of those only the ones compiled with the profile.
find /out -type f \( -perm -u+x -o -name '*.so*' -o -name '*.a' \) -exec llvm-nm --defined-only --no-sort {} + 2>/dev/null |
    awk '
        FILENAME ~ /unfit$/ { unfit[$1]; next }
        FILENAME ~ /profile$/ { if (/^  [^ ].*:$/) { sub(/:$/, ""); sub(/^(.*;|  )/, ""); profiled[$0] } next }
        $2 ~ /^[TtWw]$/ { sub(/\.llvm\.[0-9]+$/, "", $3); if ($3 in unfit) bad++; else if ($3 in profiled) good++ }
        END {
            printf "the PGO profile fits %d of %d functions\n", good, good + bad
            if (good + bad == 0) print "error: nothing in /out has symbols and was compiled with $CFLAGS, $CXXFLAGS or $FFLAGS"
            else if (good < bad) print "error: the PGO profile is of another program, or of other sources or flags"
            exit good == 0 || good < bad
        }' "$scratch/unfit" "$scratch/profile" -
