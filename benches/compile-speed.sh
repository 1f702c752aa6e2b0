#!/usr/bin/env bash
# How fast two clangs compile x86-64 defconfig files that no built-in recipe trains on.
# Usage: benches/compile-speed.sh CAIRN BASELINE CANDIDATE [ROUNDS]
#   as in: benches/compile-speed.sh cairn clang-22 result/bin/clang
# A machine's speed drifts, so the two alternate file by file, and take turns to go first.
set -euo pipefail
export LC_ALL=C
[ $# -ge 3 ] || { sed -n 's/^# //; 2,4p' "$0" >&2; exit 2; }
cairn=$1 rounds=${4:-3}
compilers=("$(realpath -s "$(command -v "$2")")" "$(realpath -s "$(command -v "$3")")")

# Large and small, as in a whole build.
objects=(
    arch/x86/kernel/e820.o block/genhd.o crypto/skcipher.o drivers/acpi/acpica/utlock.o
    drivers/ata/libata-sata.o drivers/base/devtmpfs.o drivers/gpu/drm/i915/gt/intel_gt.o
    drivers/hid/hid-lg4ff.o drivers/tty/serial/serial_base_bus.o fs/autofs/inode.o fs/ext4/xattr.o
    io_uring/fs.o kernel/kprobes.o lib/assoc_array.o mm/pagewalk.o net/core/sock.o
    net/ipv6/ip6_input.o net/netfilter/nf_nat_sip.o net/wireless/mlme.o sound/core/timer.o
)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$cairn" build linux-source --out-link "$work/linux" >/dev/null
"$cairn" build linux-defconfig --out-link "$work/configured" >/dev/null
export LINUX=$work/linux
cd "$work/configured"

# compile WHICH OBJECT: prints "wall user system", in seconds.
compile() {
    local line TIMEFORMAT='%R %U %S'
    line=$(grep -m 1 "^$2 " commands)
    eval "local arguments=(${line#* })"
    # shellcheck disable=SC2154 # set by eval
    { time "${compilers[$1]}" "${arguments[@]}" -c -o "$work/$1.o" 2>&3; } 3>&2 2>&1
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
