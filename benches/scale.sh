#!/usr/bin/env bash
# Time and peak memory on large graphs and stores, each at a tenth of its size and in full, to show how they grow.
# Usage: benches/scale.sh CAIRN [CASE...]      Cases: wide chain files huge log. Needs busybox-static, GNU time and 35 GB.
set -euo pipefail
cairn=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- wide chain files huge log
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
mkdir -p root/bin
cp /bin/busybox root/bin/sh
for tool in awk dd head mkdir seq yes; do ln -s sh "root/bin/$tool"; done

cat >build.star <<'EOF'
size = option("size", default = 1)

def _run(name, script, **more):
    return derivation(name = name, root = local("root"), script = script, **more)

def _chain():
    last = file("")
    for n in range(size):
        last = _run("link%d" % n, "echo %d > /out/n" % n, inputs = {"last": last})
    return last

case = option("case", default = "")
top = {
    "wide": lambda: tree({str(n): _run("d%d" % n, "echo %d > /out/n" % n) for n in range(size)}),
    "chain": _chain,
    "files": lambda: _run("files", """
        cd /out; mkdir $(seq 0 999)
        awk 'BEGIN { for (n = 0; n < %d; n++) { f = (n %% 1000) "/" n; print n > f; close(f) } }'""" % size).path("."),
    "huge": lambda: _run("huge", "dd if=/dev/urandom of=/out/huge bs=1000000 count=%d iflag=fullblock" % size),
    "log": lambda: _run("log", "yes 'a line of a log' | head -c %d000000; echo > /out/n" % size),
}[case]()
EOF

measure() {
    /usr/bin/time -o usage -f '%e %M' "$cairn" --store store "$@" >output 2>&1 || { tail output >&2; exit 1; }
    awk '{ printf " %.1f s, %d MB |", $1, $2 / 1000 }' usage
}

declare -A full=([wide]=10000 [chain]=10000 [files]=1000000 [huge]=10000 [log]=1000)
declare -A unit=([wide]="derivations, wide" [chain]="derivations, one chain" [files]=files [huge]="MB in one file" [log]="MB of log")
echo "| size | build | verify | push | why | gc |"
echo "| --- | --- | --- | --- | --- | --- |"
for case in "$@"; do
    for size in $((full[$case] / 10)) "${full[$case]}"; do
        target=(top -D "case=$case" -D "size=$size")
        printf '| %s %s |' "$size" "${unit[$case]}"
        measure build "${target[@]}"
        measure verify
        measure push "${target[@]}" --to "$work/cache"
        measure why "${target[@]}"
        rm result
        measure gc
        echo
        rm -rf store cache
    done
done
