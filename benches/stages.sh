#!/usr/bin/env bash
# What the toolchain's stages cost, as wall and CPU time with cairn's own included. Hours, on an idle machine.
# Usage: benches/stages.sh CAIRN STORE PART[,PART...] [FLAG...]      The flags, such as -Dtargets=X86, are for `cairn build`.
#   cold     each stage in turn, into a STORE that does not exist yet
#   plain    the instrumented and optimised stages with plain CMake and ninja, estimated from a sample
#   patch    a new toolchain after a patch to one hot function, with both profiles pinned
#   retrain  the same, with training
set -euo pipefail
[ $# -ge 3 ] || { sed -n 's/^# //; 2,7p' "$0" >&2; exit 2; }
cairn=$(realpath "$1") here=$(dirname "$(realpath "$0")") parts=${3//,/ } flags=("${@:4}")
CAIRN_STORE=$(realpath -m "$2")
export CAIRN_STORE LC_ALL=C
recipe=$here/../derivations/clang.star
patches=$(mktemp -d)
trap 'rm -rf "$patches"' EXIT

build() { "$cairn" build "$recipe:$1" --no-link --no-cache "${flags[@]}" "${@:2}"; }

# timed LABEL TARGET [FLAG...]
timed() {
    local TIMEFORMAT="%R %U %S"
    { time build "${@:2}" >/dev/null 2>&3; } 3>&2 2>&1 |
        awk -v label="$1" '{ printf "%-22s %6.0f s wall %6.0f s CPU\n", label, $1, $2 + $3 }'
}

# A patch that no earlier run has built.
new_patch() {
    mkdir -p "$patches/llvm"
    sed "s/4096/$((4096 + RANDOM))/" "$here/stages/wide-adds.patch" >"$patches/llvm/wide-adds.patch"
}

for part in $parts; do
    case $part in
    cold)
        [ ! -e "$CAIRN_STORE" ] || { echo "$CAIRN_STORE exists, so the build would not be cold" >&2 && exit 2; }
        [[ ${flags[*]} != *stage1=true* ]] || timed clang-stage1 clang-stage1
        for target in clang-{instrumented,pgo-profile,runtimes,pgo,bolt-profile} clang clang-dist; do
            timed "$target" "$target"
        done
        ;;
    plain)
        printf '%s\n' "cat >/tmp/plain.sh <<'END'" "$(<"$here/stages/plain.sh")" END 'exec bash /tmp/plain.sh </dev/null' |
            "$cairn" shell "$recipe:clang" --stage clang-pgo "${flags[@]}"
        ;;
    patch)
        pgo=$(build clang-pgo-profile) bolt=$(build clang-bolt-profile)
        new_patch
        timed "patch, pinned" clang "-Dpatches=$patches" "-Dpgo_profile=$pgo" "-Dbolt_profile=$bolt"
        ;;
    retrain) new_patch; timed "patch, retrained" clang "-Dpatches=$patches" ;;
    *) echo "there is no part called $part" >&2 && exit 2 ;;
    esac
done
