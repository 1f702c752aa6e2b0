# shellcheck shell=bash
# Sourced by the tests that build real LLVM source, with the path of cairn as $1. They go on in an empty folder.
set -euo pipefail
cairn=$(realpath "$1") tests=$(realpath "$(dirname "$0")")
recipes=$tests/../derivations
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

# try FILE:TARGET [NAME=VALUE...]: leaves ./result, ./summary and ./log.
try() {
    local target=$1
    shift
    "$cairn" build "$recipes/$target" "${@/#/-D}" --json >summary 2>log
}
build() { try "$@" || { cat log >&2 && exit 1; }; }

failed=0
# expect WHAT COMMAND...
expect() {
    if "${@:2}"; then echo "ok: $1"; else echo "FAILED: $1" && failed=1; fi
}
not() { ! "$@"; }

run_cases() {
    for name in "$@"; do
        echo "== $name"
        "case_$name"
    done
    exit $failed
}
