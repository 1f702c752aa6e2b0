#!/bin/sh
# Usage: perf.sh [EXECUTABLE COMMAND...]
# Samples the branches of /in/program/EXECUTABLE under each command, and merges them into /out/profile.
# With no arguments it only checks that it could.
set -eu

record() {
    perf record --quiet --no-buildid-cache --event cycles:u --branch-filter any,u --output /build/samples -- "$@"
}

if ! record true; then
    echo "error: this machine cannot record branches: its CPU or hypervisor lacks them, or kernel.perf_event_paranoid is above 2. Use -D bolt=instrument" >&2
    exit 1
fi
[ $# != 0 ] || exit 0

executable=$(realpath -e "/in/program/$1")
shift
: >/out/profile
for command in "$@"; do
    mkdir /build/work
    (cd /build/work && record sh -eu -c "$command")
    llvm-bolt "$executable" --aggregate-only --perfdata=/build/samples -o /build/part
    merge-fdata -o /build/merged /out/profile /build/part
    mv /build/merged /out/profile
    rm -rf /build/work
done
