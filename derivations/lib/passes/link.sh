#!/bin/sh
# Usage: link.sh [FILE...]
# Makes linked.bc of these files of /in/source, or of /in/source itself: ready for passes, and untouched by any.
set -eu

count=0
# shellcheck disable=SC2034 # used by eval
for file in "$@"; do
    count=$((count + 1))
    (cd /in/source && eval "clang -O2 -Xclang -disable-llvm-passes -emit-llvm -Qunused-arguments $FLAGS -c -o /build/$count.bc -- \"\$file\"")
done
[ $# -gt 0 ] || cp /in/source 1.bc
seq -f %g.bc "$((count > 0 ? count : 1))" | xargs llvm-link -o linked.bc
