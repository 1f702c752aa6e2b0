#!/usr/bin/env bash
# What each optimisation adds to clang's speed on kernel files: pairs of toolchains that differ in that alone. `pgo` builds two more stages.
# Usage: benches/ablation.sh CAIRN ROW[,ROW...] [FLAG...]      The flags, such as -Dtargets=X86, are for `cairn build clang`.
# The rows are static, pgo, thinlto, jemalloc, heap-pages, mimalloc, bolt and code-pages. Needs clang-22, and uses the default store.
set -euo pipefail
[ $# -ge 2 ] || { sed -n 's/^# //; 2,4p' "$0" >&2; exit 2; }
cairn=$(realpath "$1") here=$(dirname "$(realpath "$0")") rows=${2//,/ } flags=("${@:3}")
recipes=$here/../derivations
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# toolchain SIDE TARGET [NAME=VALUE...]
toolchain() {
    local options=("${@:3}")
    "$cairn" build "$recipes/clang.star:$2" --out-link "$work/$1" "${flags[@]}" "${options[@]/#/-D}" >/dev/null
}
# with_heap_pages SIDE TOOLCHAIN always|never
with_heap_pages() {
    mkdir -p "$work/$1/bin"
    printf '#!/bin/sh\nMALLOC_CONF=thp:%s,metadata_thp:%s exec %s "$@"\n' "$3" "${3/never/disabled}" "$work/$2/bin/clang" >"$work/$1/bin/clang"
    chmod +x "$work/$1/bin/clang"
}
small_pages=bolt_flags=$("$cairn" list "$recipes/clang.star" | sed -n "s/.*llvm-bolt's optimisation flags. \[default: \(.*\) --hugify\]/\1/p")

for row in $rows; do
    rm -rf "$work"/with{,out}
    case $row in
    static)
        # The same objects as Debian's shared libraries hold.
        ln -s /usr/lib/llvm-22 "$work/without"
        "$cairn" build "$recipes/clang-quick.star:clang-quick-relinked" -Dallocator=system --out-link "$work/with" >/dev/null
        ;;
    pgo) toolchain without clang-plain; toolchain with clang-pgo lto=off ;;
    thinlto) toolchain without clang-pgo lto=off; toolchain with clang-pgo ;;
    jemalloc)
        toolchain system clang-pgo allocator=system; with_heap_pages without system never
        toolchain clang clang-pgo; with_heap_pages with clang never
        ;;
    heap-pages) toolchain clang clang-pgo; with_heap_pages without clang never; with_heap_pages with clang always ;;
    mimalloc) toolchain without clang-pgo; toolchain with clang-pgo allocator=mimalloc ;;
    bolt) toolchain without clang-pgo; toolchain with clang "$small_pages" ;;
    code-pages) toolchain without clang "$small_pages"; toolchain with clang ;;
    *) echo "there is no row called $row" >&2 && exit 2 ;;
    esac
    "$here/compile-speed.sh" "$cairn" "$work"/with{out,}/bin/clang "${ROUNDS:-2}" |
        awk -v row="$row" '$1 ~ /^[0-9]+$/ && NF == 7 { rounds = rounds " " $4 } $1 == "all" { printf "%-12s %s, rounds%s\n", row, $4, rounds }'
done
