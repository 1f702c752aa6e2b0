#!/bin/sh
# Usage: choose.sh SHARDS FILES PER_LINE
# Chooses FILES objects, or all with 0, at even distances through the configured kernel /in/kernel, so that
# they are as varied as it is, whatever its version. Deals them, at most PER_LINE to a line, to /out/0, /out/1
# and so on for each shard, and writes a few others for testing as /out/test.
set -eu
export LINUX=/in/linux

# Not the programs that are linked apart from the kernel, some of them for another word size.
grep -v -e '^[^ ]*/\(boot\|libstub\|purgatory\|realmode\|vdso\|vdso32\)/' -e ' -m16 ' -e ' -m32 ' /in/kernel/commands |
    cut -d ' ' -f 1 >all

# Some need files that only a real build generates.
stands_alone() {
    sh /in/compile.sh clang /in/kernel "$1" /build/text -E -Qunused-arguments 2>errors && ! grep -q '\.incbin' text
}

# spread COUNT OFFSET: the first usable object among the ten at each of COUNT places in `all`.
spread() {
    total=$(wc -l <all)
    for place in $(seq 0 $(($1 - 1))); do
        tail -n "+$(((4 * place + $2) * total / (4 * $1) + 1))" all | head -n 10 | while read -r object; do
            if stands_alone "$object"; then
                echo "$object"
                break
            fi
        done
    done | uniq
}

spread 6 1 >/out/test
if [ ! -s /out/test ]; then
    cat errors
    echo "error: this kernel's files do not compile" >&2
    exit 1
fi
if [ "$2" = 0 ]; then
    while read -r object; do
        ! stands_alone "$object" || echo "$object"
    done <all >chosen
else
    grep -vxFf /out/test all >rest
    mv rest all
    spread "$2" 3 >chosen
fi

# A small kernel's files are dealt again until no shard is empty.
awk -v shards="$1" -v most="$3" '{ files[NR - 1] = $0 } END {
    count = int((NR + most - 1) / most)
    if (count < shards) count = shards
    for (n = 0; n < NR || n < count; n++) lines[n % count] = lines[n % count] " " files[n % NR]
    for (n = 0; n < count; n++) print lines[n] >("/out/" n % shards)
}' chosen
