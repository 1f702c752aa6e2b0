#!/usr/bin/env bash
# The cache beside Nix's, each side in turn and every timing ending with a sync; then requests and bytes.
# Usage: benches/cache.sh CAIRN CASE...      Needs nix-bin, GNU time and Python. The cases:
#   toolchain=FOLDER   push and pull a built toolchain
#   source=FOLDER      push and pull LLVM's source tree, then the same with one file patched
#   resolve=STORE      find all of $TARGET [clang-quick], which that store has built, at 50 ms a request
set -euo pipefail
cairn=$(realpath "$1") here=$(dirname "$(realpath "$0")") from=$PWD
shift
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
server=
trap '[ -z "$server" ] || kill "$server"; chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
mkdir usage
export XDG_CONFIG_HOME=$work/config XDG_CACHE_HOME=$work/nix-memory no_proxy=127.0.0.1

# timed NAME COMMAND...: appends the seconds taken and the peak memory in KiB to usage/NAME.
timed() {
    local name=$1 start
    shift
    sync
    start=$EPOCHREALTIME
    /usr/bin/time -o memory -f %M "$@" >output 2>errors || { cat errors >&2; exit 1; }
    sync
    awk "{ print $EPOCHREALTIME - $start, \$1 }" memory >>"usage/$name"
}

seconds() { sort -g "usage/$1" | awk '{ all[NR] = $1 } END { printf "%.2f", all[int((NR + 1) / 2)] }'; }
memory() { awk '$2 > most { most = $2 } END { printf "%d MB", most * 1024 / 1e6 }' "usage/$1"; }
bytes() { find "$1" -type f -printf '%s\n' | awk '{ sum += $1 } END { printf "%.1f", sum / 1e6 }'; }
remove() { local path; for path; do [ ! -e "$path" ] || chmod -R u+w "$path"; rm -rf "$path"; done; }

# serve FOLDER SECONDS: sets `url`, and logs to ./requests.
serve() {
    [ -z "$server" ] || kill "$server"
    exec 3< <(exec python3 "$here/slow_server.py" "$1" "$2" requests)
    server=$!
    read -r url <&3
}

# The requests and megabytes served since it was last called.
served() {
    awk '{ sum += $1 } END { printf "%d | %.2f MB", NR, sum / 1e6 }' requests
    rm requests
}

pushed() { python3 -c 'import json; t = json.load(open("output")); print(t["requests"], "| %.2f MB" % ((t["sent_bytes"] + t["received_bytes"]) / 1e6))'; }

toolchain() {
    local nix=(--option substituters "" --option build-users-group "") digest path round method
    local copy=(nix --extra-experimental-features nix-command "${nix[@]}" copy --no-check-sigs)
    digest=$("$cairn" --store store add "$1")
    path=$(nix-store --store "$work/nix" "${nix[@]}" --add "$1")
    for round in 1 2 3 4 5; do
        remove cairn-cache zstd-cache nix-memory
        timed cairn-push "$cairn" --store store push "$digest" --to cairn-cache
        for method in zstd xz; do
            # xz takes minutes, so it is pushed once.
            [[ $method = xz && $round != 1 ]] ||
                timed "$method-push" "${copy[@]}" --from "$work/nix" --to "file://$work/$method-cache?compression=$method" "$path"
            timed "$method-pull" "${copy[@]}" --from "file://$work/$method-cache" --to "$work/pulled" "$path"
            remove pulled
        done
        timed cairn-pull "$cairn" --store pulled build "$digest" --cache cairn-cache
        diff -r --no-dereference "$1" result/
        remove pulled
    done
    echo "| a toolchain of $(bytes "$1") MB | push | pull | bytes | memory to push | memory to pull |"
    echo "| --- | --- | --- | --- | --- | --- |"
    for method in cairn xz zstd; do
        printf '| %s | %s s | %s s | %s MB | %s | %s |\n' "$([ $method = cairn ] || echo -n "Nix, ")$method" \
            "$(seconds $method-push)" "$(seconds $method-pull)" "$(bytes $method-cache)" \
            "$(memory $method-push)" "$(memory $method-pull)"
    done
    remove store nix ./*-cache
}

source_tree() {
    local file=llvm/lib/Analysis/InlineCost.cpp target digest
    { echo "// A patch."; cat "$1/$file"; } | diff -u --label "a/$file" --label "b/$file" "$1/$file" - >one.patch || true
    ln -s "$1" llvm
    cat >build.star <<'STAR'
plain = local("llvm")
patched = patch(plain, [local("one.patch")])
STAR
    # Wanting one file of a tree pulls all of it, and spares laying it out.
    echo 'readme = tree_option("given").path("README.md")' >pull.star
    serve source-cache 0
    echo "| LLVM's source tree | requests | bytes | time | memory |"
    echo "| --- | --- | --- | --- | --- |"
    for target in plain patched; do
        digest=$("$cairn" --store store build --dry-run --json $target | python3 -c 'import json; print(json.loads(input())["targets"][0]["digest"])')
        timed "push-$target" "$cairn" --store store push $target --to source-cache --json
        echo "| push, $target | $(pushed) | $(seconds "push-$target") s | $(memory "push-$target") |"
        timed "pull-$target" "$cairn" --store pulled build pull.star:readme -D "given=$digest" --cache "$url"
        echo "| pull, $target | $(served) | $(seconds "pull-$target") s | $(memory "pull-$target") |"
    done
    remove store pulled source-cache build.star
}

resolve() {
    local target=${TARGET:-clang-quick} key
    key=$("$cairn" --store "$1" key)
    "$cairn" --store "$1" push "$target" --target-only --to target-cache 2>errors || { cat errors >&2; exit 1; }
    serve target-cache 0.05
    timed resolve "$cairn" --store pulled build --dry-run "$target" --cache "$url" --trust "$key"
    grep -qx "nothing to build" output
    echo "| $target from an empty store, 50 ms a request | requests | bytes | time |"
    echo "| --- | --- | --- | --- |"
    echo "| resolve its $(find target-cache/v1/receipts -type f | wc -l) derivations | $(served) | $(seconds resolve) s |"
    remove pulled
    timed download "$cairn" --store pulled build --json "$target" --cache "$url" --trust "$key"
    grep -q '"built":0,' output
    echo "| resolve and pull | $(served) | $(seconds download) s |"
    remove pulled target-cache
}

for case in "$@"; do
    given=$(cd "$from" && realpath "${case#*=}")
    case $case in
        toolchain=*) toolchain "$given" ;;
        source=*) source_tree "$given" ;;
        resolve=*) resolve "$given" ;;
        *) echo "unknown case: $case" >&2; exit 2 ;;
    esac
    echo
done
