#!/bin/sh
# Usage: merge-functions.sh OUTPUT INPUT...
# Lists the addresses of executed functions, from the shim's raw lists and from earlier outputs.
set -eu

output=$1
shift
for input in "$@"; do
    case $input in
    */functions.*) od -An -tx8 -w8 "$input" ;;
    *) cat "$input" ;;
    esac
done >"$output"
sed -i -n 's/^ *\(0*[1-9a-f][0-9a-f]*\)$/\1/p' "$output"
sort -u -o "$output" "$output"
