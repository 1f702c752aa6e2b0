#!/usr/bin/env bash
# Every command that reads a finished build, on a small and a large one: the median of 5.
# Usage: benches/commands.sh CAIRN [TARGET...]      Builds lua and clang-quick in the default store, unless given others. Needs hyperfine and jq.
set -euo pipefail
cairn=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- lua clang-quick
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"

# @ stands for the target, FILE for a program in it, and STAGE for its last script.
commands=(
    'build @' 'build @ --dry-run' 'list @' 'show @' 'log @ --stage STAGE' 'why @' 'why FILE' 'why @ --spdx' 'diff @ @'
    'install @ installed' 'push @ --to cache' 'gc --dry-run' 'doctor' 'key'
)
for target in "$@"; do "$cairn" build "$target" --out-link "built-${target##*/}" >/dev/null; done

echo "| command |$(printf ' %s |' "$@")"
echo "| --- |$(printf ' --- |%.0s' "$@")"
for command in "${commands[@]}"; do
    printf '| %s |' "$command"
    for target in "$@"; do
        line=${command//@/$target}
        line=${line/FILE/$(find "built-${target##*/}/bin/" -type f -print -quit)}
        line=${line/STAGE/$("$cairn" show "$target" --json | jq -r '[.nodes[] | select(.derivation.operation.script?)][-1].name')}
        hyperfine --shell=none --runs 5 --prepare 'rm -rf installed cache' --export-json times "$cairn $line" >output 2>&1 ||
            { cat output >&2 && exit 1; }
        printf ' %s ms |' "$(jq '.results[0].median * 1000 | round' times)"
    done
    echo
done
