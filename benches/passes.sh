#!/usr/bin/env bash
# Random pass sequences over Lua's source files, through lib/passes.star and through plain opt, each on two cores.
# A sequence is one of a few prefixes of five passes, and then two passes of its own.
# Usage: benches/passes.sh CAIRN [SEQUENCES]      Needs python3. Set CAIRN_STORE to use a store that has the root already.
set -euo pipefail
cairn=$(realpath "$1") count=${2:-1000}
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
export CAIRN_STORE=${CAIRN_STORE:-$work/store}

python3 - "$count" >sequences <<'EOF'
import random, sys
random.seed(1)
passes = """adce bdce correlated-propagation dse early-cse function-attrs globalopt gvn indvars inline instcombine<no-verify-fixpoint> instsimplify
    ipsccp jump-threading loop-rotate loop-simplify mem2reg memcpyopt reassociate sccp simplifycfg sink sroa tailcallelim""".split()
prefixes = [[file] + random.choices(passes, k=5) for file in ["lfunc", "lobject", "lstring", "ltm", "lundump"] for _ in range(4)]
for _ in range(int(sys.argv[1])):
    print(*random.choice(prefixes), *random.choices(passes, k=2))
EOF
cat >build.star <<EOF
load("@cairn//lib/passes.star", "apply", "benchmark")
load("@cairn//lib/roots.star", "llvm_root")

_sequences = [line.split() for line in """$(cat sequences)""".splitlines()]
# The salt gets into the modules, so that no earlier receipt fits.
_flags = ["-frecord-command-line", "-DSALT=$EPOCHSECONDS"]
_starts = {words[0]: benchmark(words[0], debian_source("lua5.4").path("src"), [words[0] + ".c"], _flags) for words in _sequences}
starts = tree({name: start.module for name, start in _starts.items()})
ends = tree({str(n): apply(_starts[words[0]], words[1:]).module for n, words in enumerate(_sequences)})

def _plain(name, script):
    inputs = {"starts": starts, "sequences": local("sequences"), "one.sh": file(script)}
    return derivation(name = name, root = llvm_root(), inputs = inputs, cores = 2, script = "xargs -P2 -L1 sh /in/one.sh </in/sequences")

each = _plain("each", 'in=/in/starts/\$1/module.bc; shift; for pass; do opt -passes=\$pass \$in -o \$\$.bc || exit 255; in=\$\$.bc; done')
EOF

"$cairn" build starts --no-link >/dev/null 2>&1
start=$EPOCHREALTIME
"$cairn" build ends --no-link -j2 --json 2>log >summary || { tail -n 20 log >&2 && exit 1; }
ours=$(awk "BEGIN { print $EPOCHREALTIME - $start }")
plain=$("$cairn" run each -j2 --json | jq .wall_ms)
jq -r --argjson ours "$ours" --argjson plain "$plain" --argjson count "$count" \
    '"\($count) sequences: cairn ran \(.built) actions in \($ours) s; plain opt ran \($count * 7) in \($plain / 1000) s: \($plain / $ours / 10 | round / 100) times as fast"' summary
