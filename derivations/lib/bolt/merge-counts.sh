#!/bin/sh
# Usage: merge-counts.sh OUTPUT INPUT...
set -eu
# The order of merge-fdata's lines depends on its threads.
merge-fdata -o "$@"
sort -o "$1" "$1"
