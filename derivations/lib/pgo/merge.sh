#!/bin/sh
# Usage: merge.sh OUTPUT INPUT...
set -eu
# Threads would merge in an order of their own.
llvm-profdata merge --num-threads=1 -o "$@"
