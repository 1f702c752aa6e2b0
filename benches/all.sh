#!/usr/bin/env bash
# Every benchmark but stages.sh and ablation.sh, one after another, as the tables of docs/performance.md. Run it on an idle machine: about two hours on 2 cores, and 70 GB.
# Usage: benches/all.sh CAIRN [BENCHMARK...]      Uses the default store for sources and toolchains, and builds clang-quick there.
# Needs nix-bin, busybox-static, clang-22, lld-22, g++, hyperfine, jq, python3 and GNU time. $TOOLCHAIN names another clang's folder to time.
set -euo pipefail
cairn=$(realpath "$1") here=$(dirname "$(realpath "$0")")
shift
[ $# -gt 0 ] || set -- engine scale sandbox commands cache passes compile-speed steps
export CAIRN_STORE=${CAIRN_STORE:-${XDG_DATA_HOME:-$HOME/.local/share}/cairn}
toolchain=${TOOLCHAIN:+$(realpath "$TOOLCHAIN")}
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'rm -rf "$work"' EXIT
cd "$work"

echo 'source = debian_source("llvm-toolchain-22")' >build.star
built() { "$cairn" build "$1" --out-link "$1"; }
# A recipe sees a source package only unpacked. Building that stores the archive, which its hash then finds at any address.
archive() {
    built source >/dev/null
    "$cairn" show source --json | jq -r '"archive = fetch(\"file:///stored\", \"\(.nodes[0].derivation.operation.fetch.sha256)\")"' >>build.star
    built archive
}

for name in "$@"; do
    printf '\n## %s\n\n' "$name"
    case $name in
    engine) "$here/engine.sh" "$cairn" "$(archive)" "${ROUNDS:-3}" ;;
    cache) "$here/cache.sh" "$cairn" "toolchain=$(built clang-quick)" "source=$(built source)" "resolve=$CAIRN_STORE" ;;
    steps) "$here/steps.sh" "$cairn" "$CAIRN_STORE" ;;
    compile-speed)
        for kind in kernel cxx link; do
            echo "$kind:"
            "$here/compile-speed.sh" "$cairn" clang-22 "${toolchain:-$(built clang-quick)}/bin/clang" "${ROUNDS:-3}" $kind
        done
        ;;
    *) "$here/$name.sh" "$cairn" ;;
    esac
done
