#!/usr/bin/env bash
# How fast two clangs do work that no built-in recipe trains on: `kernel` files, `cxx` files, or a `link` by their lld.
# Usage: benches/compile-speed.sh CAIRN BASELINE CANDIDATE [ROUNDS [WORK]]
#   as in: benches/compile-speed.sh cairn clang-22 result/bin/clang
# A machine's speed drifts, so the two alternate file by file, and take turns to go first.
set -euo pipefail
export LC_ALL=C
[ $# -ge 3 ] || { sed -n 's/^# //; 2,4p' "$0" >&2; exit 2; }
cairn=$(realpath "$(command -v "$1")") rounds=${4:-3} kind=${5:-kernel}
compilers=("$(realpath -s "$(command -v "$2")")" "$(realpath -s "$(command -v "$3")")")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cat >build.star <<'EOF'
load("@cairn//lib/roots.star", "llvm_root")

cxx = debian_source("googletest")
link = llvm_root(["llvm-22-dev"]).path("usr/lib/llvm-22/lib")
EOF

# Each kind has its `objects`, and a `command_for COMPILER OBJECT` that sets `command`.
case $kind in
kernel)
    # Large and small, as in a whole build.
    objects=(
        arch/x86/kernel/e820.o block/genhd.o crypto/skcipher.o drivers/acpi/acpica/utlock.o
        drivers/ata/libata-sata.o drivers/base/devtmpfs.o drivers/gpu/drm/i915/gt/intel_gt.o
        drivers/hid/hid-lg4ff.o drivers/tty/serial/serial_base_bus.o fs/autofs/inode.o fs/ext4/xattr.o
        io_uring/fs.o kernel/kprobes.o lib/assoc_array.o mm/pagewalk.o net/core/sock.o
        net/ipv6/ip6_input.o net/netfilter/nf_nat_sip.o net/wireless/mlme.o sound/core/timer.o
    )
    "$cairn" build linux-source --out-link linux >/dev/null
    "$cairn" build linux-defconfig >/dev/null
    export LINUX=$work/linux
    command_for() { eval "command=(\"\$1\" $(grep -m 1 "^$2 " commands | cut -d ' ' -f 2-) -c)"; }
    ;;
cxx)
    objects=(googletest/src/gtest{,-port,-death-test}.cc googlemock/src/gmock-{matchers,spec-builders}.cc googletest/samples/sample6_unittest.cc)
    "$cairn" build cxx >/dev/null
    command_for() { command=("$1" -O2 -Igoogletest -Igoogletest/include -Igooglemock/include -c "$2"); }
    ;;
link)
    objects=('libLLVM*.a')
    "$cairn" build link >/dev/null
    # shellcheck disable=SC2206 # a pattern
    command_for() { command=("$("$1" -print-prog-name=ld.lld)" -shared --allow-multiple-definition --whole-archive $2); }
    ;;
*) echo "there is no work called $kind" >&2 && exit 2 ;;
esac
cd result

# compile WHICH OBJECT: prints "wall user system", in seconds.
compile() {
    local command TIMEFORMAT='%R %U %S'
    command_for "${compilers[$1]}" "$2"
    { time "${command[@]}" -o "$work/$1.o" 2>&3; } 3>&2 2>&1
}

# Round 0 fills the page cache and is not counted.
turn=0
for round in $(seq 0 "$rounds"); do
    for object in "${objects[@]}"; do
        turn=$((1 - turn))
        for which in $(((turn + round) % 2)) $(((turn + round + 1) % 2)); do
            times=$(compile "$which" "$object")
            echo "$round $which $times"
        done
    done
done >"$work/times"

awk -v rounds="$rounds" -v files="${#objects[@]}" '
    function row(name, key) {
        printf "%-6s %9.2f %9.2f %7.3f %9.2f %9.2f %7.3f\n", name, wall[key, 0], wall[key, 1],
            wall[key, 0] / wall[key, 1], cpu[key, 0], cpu[key, 1], cpu[key, 0] / cpu[key, 1]
    }
    $1 > 0 { wall[$1, $2] += $3; wall["all", $2] += $3; cpu[$1, $2] += $4 + $5; cpu["all", $2] += $4 + $5 }
    END {
        printf "%d files a round. Seconds of wall time, then of CPU time.\n", files
        printf "%-6s %9s %9s %7s %9s %9s %7s\n", "round", "baseline", "candidate", "speed", "baseline", "candidate", "speed"
        for (round = 1; round <= rounds; round++) row(round, round)
        row("all", "all")
    }' "$work/times"
