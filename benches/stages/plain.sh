#!/bin/bash
# Runs in the optimised stage's sandbox, so the compiler, source, profile and targets are that stage's.
# Estimates the CPU time of the two stages as LLVM's own CMake options build them: no precompiled header, and nothing shared.
# Table generators, archives, native links and the smaller programs' back ends are left out, which makes the estimate too low.
set -euo pipefail

# Replayed, for its generated headers and its bitcode. Anything exported before this would prevent that.
sh -eu "$CAIRN_SCRIPT" >/tmp/log 2>&1 || { cat /tmp/log && exit 1; }
cd /build

COMPILES=60 MODULES=150 TIMEFORMAT='%U %S'

cpu() { { time sh -c "$1" >/tmp/said.$BASHPID 2>&1 || { cat /tmp/said.$BASHPID >&3 && exit 255; }; } 3>&2 2>&1 | awk '{ print $1 + $2 }'; }
export -f cpu && export TIMEFORMAT SHELLOPTS
sample() { python3 -c 'import random, sys; lines = sys.stdin.readlines(); sys.stdout.writelines(random.Random(1).sample(lines, min(len(lines), int(sys.argv[1]))))' "$1"; }

# stage NAME CMAKE_ARGUMENT...
stage() {
    local name=$1 configure
    configure=$(cpu "cmake -G Ninja -S /in/src/llvm -B /tmp/$name $CMAKEFLAGS -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES= -DLLVM_USE_LINKER=lld ${*:2}")
    ninja -C "/tmp/$name" -t commands install-distribution | sed "s|/tmp/$name/|/build/|g" >"/tmp/$name.commands"
    sed -n 's| -MD -MT .* -o [^ ]* -c | -o /dev/null -c |p' "/tmp/$name.commands" >/tmp/compiles
    # shellcheck disable=SC2016 # for the inner shell
    sample $COMPILES </tmp/compiles | xargs -d '\n' -n 1 -P "$CAIRN_JOBS" bash -c 'cpu "$0"' |
        awk -v name="$name" -v configure="$configure" -v all="$(wc -l </tmp/compiles)" '
            { sum += $1; squares += $1 * $1 }
            END {
                error = all * sqrt((squares - sum * sum / NR) / (NR - 1) / NR * (1 - NR / all))
                printf "plain %s: %.0f s CPU, standard error %.0f, from %d of %d compiles\n", name, configure + all * sum / NR, error, NR, all
            }'
}
stage instrumented -DLLVM_BUILD_INSTRUMENTED=IR -DLLVM_VP_COUNTERS_PER_SITE=6
stage optimised -DLLVM_PROFDATA_FILE=/in/pgo-profile -DLLVM_ENABLE_LTO=Thin

# lld runs the back ends itself, and can be told to run only some.
largest=$(find /out/bin -type f -printf '%s %f\n' | sort -n | sed -n '$s/.* //p')
link=$(grep -e " -o bin/$largest " /tmp/optimised.commands | sed 's/^: && //; s/ && .*//; s/ -Wl,--thinlto-cache-dir=[^ ]*//')
mkdir /tmp/index
cpu "$link '-Wl,--thinlto-index-only=/tmp/modules,--thinlto-prefix-replace=;/tmp/index/'" >/dev/null
sample $MODULES </tmp/modules | sed 's|^/tmp/index/\(.*\)|"--thinlto-single-module=\1"|' >/tmp/some
# With no module at all, lld would skip the planning too.
head -n 1 /tmp/some >/tmp/one
one=$(cpu "$link -Wl,@/tmp/one")
some=$(cpu "$link -Wl,@/tmp/some,--thinlto-jobs=$CAIRN_JOBS")
awk -v one="$one" -v some="$some" -v all="$(wc -l </tmp/modules)" -v count="$(wc -l </tmp/some)" 'BEGIN {
    printf "plain ThinLTO link: %.0f s CPU, from %d of %d back ends\n", one + (some - one) * (all - 1) / (count - 1), count, all
}'
