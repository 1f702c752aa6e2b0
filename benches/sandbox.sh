#!/usr/bin/env bash
# What each back end, and recording steps, adds to a compile and to starting a script. Sides alternate.
# Usage: benches/sandbox.sh CAIRN [ROUNDS]      Set CAIRN_STORE to use a store that has the root already.
set -euo pipefail
cairn=$(realpath "$1") rounds=${2:-5}
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
export CAIRN_STORE=${CAIRN_STORE:-$work/store}

cat >build.star <<'EOF'
load("@cairn//lib/roots.star", "llvm_root")

_root = llvm_root()
_env = {"SALT": option("salt", default = ""), "STEP": option("step", default = "")}

def _run(name, script, inputs = {}):
    return derivation(name = name, root = _root, env = _env, inputs = inputs, script = script)

# Short compiles, where starting clang is a large part.
c = _run(
    "c",
    "for name in lapi lcode ldo lgc lparser lstrlib ltable lvm; do $STEP clang -O2 -c /in/src/src/$name.c; done",
    {"src": debian_source("lua5.4")},
)

# Hundreds of headers, each looked for in several folders.
cxx = _run("cxx", """
for header in algorithm filesystem functional map memory regex sstream vector; do echo "#include <$header>"; done > a.cc
echo 'std::string f(std::map<int, std::string> &m) { std::ostringstream s; s << m[1]; return s.str(); }' >> a.cc
mkdir first second
for n in 1 2; do $STEP clang++ -O2 -Ifirst -Isecond -c a.cc -o $n.o; done
""")

starts = tree({str(n): _run("d%d" % n, "echo %d > /out/n" % n) for n in range(100)})

# One after another, so that no start hides behind another script.
def _chain():
    last = file("")
    for n in range(100):
        last = _run("link%d" % n, "read line < /in/llvm/README.md; echo %d > /out/n" % n, {"last": last, "llvm": debian_source("llvm-toolchain-22")})
    return last

chain = _chain()
EOF

# timed TARGET BACKEND STEP: appends the wall and CPU seconds of a build that can reuse nothing.
timed() {
    local TIMEFORMAT='%R %U %S'
    { time "$cairn" build "$1" --no-link -j1 --sandbox "$2" -D "step=$3" -D "salt=$EPOCHREALTIME" >output 2>&1; } \
        2>>"times/$1-$2-$3" || { cat output >&2; exit 1; }
}

# median NAME EXPRESSION: over the rounds, with $1 the wall time, $2 and $3 the CPU times.
median() { awk "{ print $2 }" "times/$1" | sort -g | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }

mkdir times
"$cairn" build c cxx chain --no-link >/dev/null
sides=(c-namespaces- c-landlock- c-namespaces-cairn-step c-landlock-cairn-step
    cxx-namespaces- cxx-landlock- cxx-namespaces-cairn-step cxx-landlock-cairn-step starts-namespaces- starts-landlock-
    chain-namespaces- chain-landlock-)
for _ in $(seq "$rounds"); do
    for side in "${sides[@]}"; do
        IFS=- read -r target backend step <<<"$side"
        timed "$target" "$backend" "$step"
    done
done

echo '| work | back end | steps | wall | CPU | wall against plain namespaces | CPU likewise |'
echo '| --- | --- | --- | --- | --- | --- | --- |'
# shellcheck disable=SC2016 # awk's fields
for side in "${sides[@]}"; do
    IFS=- read -r target backend step <<<"$side"
    awk -v label="$target | $backend | ${step:+recorded}" \
        -v wall="$(median "$side" '$1')" -v plain_wall="$(median "$target-namespaces-" '$1')" \
        -v cpu="$(median "$side" '$2 + $3')" -v plain_cpu="$(median "$target-namespaces-" '$2 + $3')" \
        'BEGIN { printf "| %s | %.2f s | %.2f s | %.3f | %.3f |\n", label, wall, cpu, wall / plain_wall, cpu / plain_cpu }'
done
