#!/usr/bin/env bash
# Steps on llvm-tblgen: what a patch and a kill cost, what recording costs, and replaying beside ccache.
# Usage: benches/steps.sh CAIRN STORE [-D OPTION...]      STORE need only hold the sources. Needs two cores and jq.
# Four cold builds. Each has a salt in its environment, which no recorded step matches.
set -euo pipefail
cairn=$(realpath "$1") CAIRN_STORE=$(realpath "$2")
export CAIRN_STORE
shift 2
options=("$@")
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"

cat >build.star <<'EOF'
load("@cairn//lib/llvm.star", "llvm_build", "llvm_build_root", "llvm_source")

_src = llvm_source()
sources = _src.path("llvm/utils/TableGen")
_root = llvm_build_root(["ccache"])
ready = derivation(name = "ready", root = _root, inputs = {"src": _src}, script = "")

def _tblgen(**more):
    env = {"SALT": option("salt", default = "")}
    return llvm_build("llvm-tblgen", _src, components = ["llvm-tblgen"], code = None, root = _root, env = env, **more)

def _without_steps(launcher, **more):
    return _tblgen(
        defines = {"CAIRN_COMPILE_LAUNCHER": launcher, "CAIRN_LINK_LAUNCHER": ""},
        ignore_sizes = False,
        # The library adds two jobs, for steps that wait.
        first = "ln -s /usr/bin/env /tmp/cairn-step; PATH=/tmp:$PATH CAIRN_JOBS=$((CAIRN_JOBS - 2))",
        **more
    )

_TIMED = "start=$(date +%s%N); build install-distribution; echo ninja took $((($(date +%s%N) - start) / 1000000))"

recorded = _tblgen()
plain = _without_steps("")
replayed = _tblgen(before = _TIMED + " # " + option("round", default = ""))
ccache = _without_steps("ccache", after = "for round in 1 2 3; do ninja -t clean; rm -r /out/*; %s; done; ccache -s" % _TIMED)
EOF
"$cairn" lock "${options[@]}" >/dev/null

# build NAME TARGET SALT [ARGUMENT...]: leaves the summary in NAME.json and the log in NAME.log.
build() {
    local start=$EPOCHREALTIME
    ${core+taskset -c "$core"} "$cairn" build "$2" -D "salt=$work/$3" "${options[@]}" "${@:4}" -v --json --no-link >"$1.json" 2>"$1.log" ||
        { tail -n 30 "$1.log" >&2 && exit 1; }
    awk "BEGIN { printf \"%.1f\", $EPOCHREALTIME - $start }" >"$1.seconds"
}
field() { jq -r "$2" "$1.json"; }
digest() { field "$1" '.targets[0].digest'; }
ninja_median() { cat "$@" | sed -n 's/.*ninja took //p' | sort -n | sed -n 2p; }

failed=0
# row WHAT FIGURES CONDITION
row() {
    local verdict=yes
    awk "BEGIN { exit !($3) }" || verdict=NO failed=1
    echo "| $1 | $2 | $verdict |"
}

build ready ready ''
build sources sources ''
folder=llvm/utils/TableGen
mkdir -p {a,b}/$folder {line,file}/llvm
for side in a b; do
    install -m 644 "$(field sources '.targets[0].path')"/{AsmWriterEmitter.cpp,CMakeLists.txt} $side/$folder
done
sed -i 's/Assembly Writer Source Fragment/Patched Writer/' b/$folder/AsmWriterEmitter.cpp
diff -Nru a b >line/llvm/line.patch || true
cp a/$folder/AsmWriterEmitter.cpp b/$folder
sed -i 's/^  AsmWriterEmitter.cpp$/&\n  Added.cpp/' b/$folder/CMakeLists.txt
echo '[[gnu::retain, gnu::used]] static const char Added[] = "added";' >b/$folder/Added.cpp
diff -Nru a b >file/llvm/file.patch || true

echo "| case | figures | holds |"
echo "| --- | --- | --- |"

# Side by side on a core each, because a machine's speed drifts by more than the difference.
core=0 build cold-file recorded one -D patches=file -j1 &
core=1 build cold-plain plain one -j1
wait $!
with=$(<cold-file.seconds) without=$(<cold-plain.seconds)
total=$(($(field cold-file .steps.ran) - 1))
row "recording adds at most 5%" "$with s against $without s, on one core" \
    "$with <= 1.05 * $without && $(field cold-file .steps.replayed) == 0"

: >killed.log
"$cairn" build recorded -D "salt=$work/two" "${options[@]}" -D patches=line -j2 -v --no-link >/dev/null 2>killed.log &
finished() { grep -c '> \[[0-9]*/[0-9]*\] ' killed.log || true; }
until (($(finished) >= total / 2)); do
    kill -0 $!
    sleep 0.1
done
kill -STOP $!
# Its children are the sandboxes: the script's, and one for each running step. Configuring is a step too.
running=$(($(pgrep -c -P $!) - 1)) before=$(($(finished) + 1))
kill -KILL $!
wait $! 2>/dev/null || true
build cold-line recorded two -D patches=line -j2
kept=$(field cold-line .steps.replayed)
row "killed halfway at \`-j2\`, at most 2 steps repeat" "$before finished, $running running, $kept replayed" \
    "$before + $running - $kept <= 2"

# Each patch is applied where steps are known for the unpatched source and the other patch, but not for it.
# Either runs a compile, the link and install. A new file also needs configuring.
for trial in one:line:3 two:file:4; do
    IFS=: read -r salt patch expected <<<"$trial"
    build unpatched recorded "$salt" -j2
    build patched recorded "$salt" -D "patches=$patch" -j3
    ran=$(field patched .steps.ran)
    row "a patch of one $patch: $expected steps; same bytes as cold" \
        "$ran ran, $(field patched .steps.replayed) replayed, $(<patched.seconds) s" \
        "$ran == $expected && \"$(digest patched)\" == \"$(digest "cold-$patch")\" && \"$(digest patched)\" != \"$(digest unpatched)\" &&
        \"$(digest unpatched)\" == \"$(digest cold-plain)\""
done

build ccache ccache one -j2
for round in 1 2 3; do
    build "replayed-$round" replayed one -D "round=$round" -j2
done
ours=$(ninja_median replayed-?.log) theirs=$(ninja_median ccache.log)
row "a replayed ninja run is as fast as under a warm ccache" \
    "$ours ms against $theirs ms; ccache's $(grep -m 1 -o 'Hits:.*' ccache.log | tr -s ' ')" \
    "$ours <= $theirs && $(field replayed-3 .steps.ran) == 0"
exit $failed
