#!/bin/sh
# Usage: combine.sh COUNT
# Merges shards 1 to COUNT into /out/profile, in order and eight at a time, which bounds the disk used.
set -eu

count=$1
set --
for shard in $(seq "$count"); do
    zstd -q -d "/in/shards/$shard/profile.zst" -o "shard.$shard"
    set -- "$@" "shard.$shard"
    if [ $((shard % 8)) = 0 ] || [ "$shard" = "$count" ]; then
        sh /in/merge.sh merged "$@"
        rm "$@"
        mv merged total
        set -- total
    fi
done
mv total /out/profile
