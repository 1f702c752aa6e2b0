#!/usr/bin/env bash
# What docs/release.md promises, on real LLVM source and small targets. About 40 CPU-minutes, so `cargo test` does not run it.
# Usage: tests/release-guide.sh CAIRN [CASE...]      Cases: resume llvm19 bisect. Needs git and jq, and uses the default store.
# shellcheck disable=SC2317 # the cases are called by name
set -euo pipefail
cairn=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- resume llvm19 bisect
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT

digest() { jq -r '.targets[0].digest'; }

# Three jobs that are cut off, and a last one, each on an empty store. $DEADLINE must be under a third of the whole build.
case_resume() {
    "$cairn" key --new ci.key >/dev/null
    local job status flags=(--store store --signing-key ci.key --cache cache --push cache --steps --no-link --json)
    for job in 1 2 3; do
        status=0
        "$cairn" build llvm-tblgen "${flags[@]}" --deadline "${DEADLINE:-75s}" 2>log || status=$?
        [ $status = 75 ] || { cat log >&2 && return 1; }
        echo "job $job stopped at its deadline, with $(du -sm cache | cut -f 1) MB in the cache"
        chmod -R u+w store && rm -rf store
    done
    "$cairn" build llvm-tblgen "${flags[@]}" >summary 2>log
    jq -r '"the last job: \(.targets[0].digest), \(.steps)"' summary
    [ "$(jq .steps.replayed summary)" -gt 0 ]
    [ "$(digest <summary)" = "${TBLGEN_DIGEST:-$("$cairn" build llvm-tblgen --no-link --json | digest)}" ]
}

case_llvm19() {
    cat >build.star <<'EOF'
include("@cairn//llvm-small.star", llvm = debian_source("llvm-toolchain-19"))
EOF
    cat >clang.star <<'EOF'
include("@cairn//clang.star", llvm = debian_source("llvm-toolchain-19"), targets = ["X86"])
EOF
    "$cairn" lock build.star clang.star >/dev/null
    "$cairn" build llvm-small
    result/bin/FileCheck --version | grep 'version 19'

    # The generators are the toolchain's own configuration, with fewer targets built.
    "$cairn" build clang.star:clang-instrumented --verbose >log 2>&1 &
    until grep -q '^clang-generators> -- Build files have been written' log; do
        kill -0 $! || { tail -n 30 log >&2 && return 1; }
        sleep 1
    done
    kill -INT $!
    wait $! || true
    "$cairn" log clang.star:clang-instrumented --stage clang-speed-patches | grep 'speed patches are left out'
    grep 'Clang version: 19' log
}

# Commit 5 does not build, commit 6 mends that, commit 7 plants the fault, and the others add a comment.
case_bisect() {
    cat >build.star <<'EOF'
load("@cairn//lib/llvm.star", "llvm_source")
include("@cairn//llvm-small.star")
_all = llvm_source()
needed = tree({path: _all.path(path) for path in ["cmake", "libc", "third-party"] + ["llvm/" + part for part in
    ["CMakeLists.txt", "LICENSE.TXT", "README.txt", "cmake", "include", "lib", "projects", "runtimes", "tools", "utils"]]})
EOF
    "$cairn" install needed llvm-project
    cat >try.sh <<EOF
llvm=\$PWD
cd "\$(dirname "\$0")" || exit 255
"$cairn" build llvm-small-plain -D "llvm=\$llvm" --json >summary 2>log
case \$? in 0) ;; 1) echo skipped >>tried; exit 125 ;; *) exit 255 ;; esac
jq -c .steps summary >>tried
echo 'CHECK: wanted' >pattern
! echo other | result/bin/FileCheck pattern 2>/dev/null || exit 1
EOF
    cd llvm-project
    export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.org
    git init -q && git add -A -f
    local number main=llvm/utils/FileCheck/FileCheck.cpp
    for number in $(seq 10); do
        case $number in
        5) echo '#error unfinished' >>$main ;;
        6) sed -i '/^#error unfinished/d' $main ;;
        7) sed -i 's/^  return ExitCode;/  return 0;/' $main ;;
        *) echo "// $number" >>$main ;;
        esac
        git commit -qam "commit $number"
    done
    sh ../try.sh || [ $? = 1 ] || { cat ../log >&2 && return 1; }
    git bisect start HEAD HEAD~9
    git bisect run sh ../try.sh >../bisect.log
    cat ../tried
    grep -q skipped ../tried
    git log -1 --format=%s refs/bisect/bad | grep -x 'commit 7'
}

for name in "$@"; do
    mkdir "$work/$name"
    cd "$work/$name"
    "case_$name"
    echo "ok: $name"
done
