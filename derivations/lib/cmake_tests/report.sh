#!/bin/sh
# Usage: report.sh [FLAG...]
# Writes the coverage of the programs in /in/build, by the counts in /in/counts, as an lcov file and as HTML.
set -eu

# Generated sources are named by where they were built.
cp -R /in/build/. .
llvm-profdata merge --sparse /in/counts -o /tmp/all.profdata
find . -type f -perm -u+x | sort | while read -r file; do
    if llvm-readelf --section-headers "$file" 2>/dev/null | grep -q __llvm_covmap; then
        printf '"--object=%s"\n' "$file"
    fi
done >/tmp/objects

set -- @/tmp/objects --instr-profile=/tmp/all.profdata "$@"
llvm-cov export --format=lcov "$@" >/out/coverage.info
llvm-cov show --format=html --show-created-time=false --output-dir=/out/html "$@"
llvm-cov report "$@" | tail -n 1
