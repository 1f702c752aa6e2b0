#!/usr/bin/env bash
# Under run.sh: lua has one digest when built here, on the farm, and on the farm as a busy worker is killed.
set -euo pipefail
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT

# build STORE [FLAG...]
build() {
    local started=$SECONDS
    "$CAIRN" build lua --store "$work/$1" --no-link --json "${@:2}" 2>"$work/$1.log" >"$work/$1.json" || { cat "$work/$1.log" >&2 && return 1; }
    jq -r --arg name "$1" --arg seconds $((SECONDS - started)) '"\($name): \(.targets[0].digest), \(.built) built in \($seconds) s"' "$work/$1.json"
}
digest() { jq -r '.targets[0].digest' "$work/$1.json"; }
descendants() { for child in $(pgrep -P "$1"); do echo "$child" && descendants "$child"; done; }

build local
farm=(--remote "$REMOTE" --remote-property unixUID=1000 --remote-property unixGID=1000)
build remote "${farm[@]}"
"$CAIRN" why lua --store "$work/remote" | grep -m 1 "at $REMOTE"

build killed "${farm[@]}" &
builder=$! victim=${WORKERS%% *}
until grep -q 'built lua-pgo-instrumented' "$work/killed.log" 2>/dev/null &&
    pids=$(descendants "$victim" | xargs) && [ "$pids" ] && ps -o args= -p "$pids" | grep -q remote-worker; do
    kill -0 $builder
    sleep 0.1
done
# shellcheck disable=SC2086 # a list of numbers
kill -KILL "$victim" $pids
echo "killed a worker in the middle of an action"
wait $builder

[ "$(digest remote)" = "$(digest local)" ] && [ "$(digest killed)" = "$(digest local)" ]
