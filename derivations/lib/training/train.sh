#!/bin/sh
# Usage: train.sh WATCHED COMMAND...
# Runs each command under the shim and merges its raw profiles into /out/profile.zst.
# "@FILE COMMAND" stands for one command for each line of the file.
set -eu

watched=$1
shift
[ "$watched" = - ] || watched=$(realpath -e "$watched")
# The size of the environment moves the stack.
unset CAIRN_JOBS
raw=/dev/shm/raw
total=

run() {
    printf '+ %s\n' "$1"
    mkdir "$raw" /build/work
    # Output goes to a file: how much a pipe takes at once depends on its reader.
    status=0
    (cd /build/work && exec /in/shim "$watched" /bin/sh sh -eu -c "$1") </dev/null >/build/log 2>&1 || status=$?
    cat /build/log
    [ "$status" = 0 ] || exit "$status"

    # Ordered by content, because the names hold process IDs.
    profiles=$(find "$raw" -type f -size +0 -exec cksum {} + | sort | cut -d ' ' -f 3)
    if [ -z "$profiles" ]; then
        echo "error: this command left no profile. It must run the program in /in/program, which must end with exit(), not _exit()" >&2
        exit 1
    fi
    # shellcheck disable=SC2086 # lists of paths without spaces
    sh /in/merge.sh /build/merged $total $profiles
    total=/build/total
    mv /build/merged "$total"
    rm -rf "$raw" /build/work
}

for command in "$@"; do
    case $command in
    @*)
        file=${command%% *}
        sed '1s/^\xEF\xBB\xBF//; s/\r$//' "${file#@}" | grep '[^ ]' >/build/lines ||
            { echo "error: ${file#@} has no lines to train on" >&2 && exit 1; }
        while read -r line; do
            run "${command#* } $line"
        done </build/lines
        ;;
    *) run "$command" ;;
    esac
done

zstd -q --single-thread "$total" -o /out/profile.zst
