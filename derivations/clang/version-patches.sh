#!/bin/sh
# Copies the folders of /in/patches that are for the kernel with /in/Makefile: one such as 6.12
# to /out/series, and one such as 6.12.3 to /out/release. It names the others.
set -eu

part() {
    sed -n "s/^$1 *= *\([0-9]*\).*/\1/p" /in/Makefile
}
series=$(part VERSION).$(part PATCHLEVEL)
release=$series.$(part SUBLEVEL)

mkdir /out/series /out/release
for stray in /in/patches/*.patch /in/patches/*.diff /in/patches/series; do
    [ ! -f "$stray" ] || { echo "error: nothing would apply linux/${stray##*/}. Put it in linux/common/ or linux/$series/" >&2 && exit 1; }
done
for folder in /in/patches/*/; do
    [ -d "$folder" ] || continue
    case $(basename "$folder") in
    common) ;;
    "$series") cp -RL "$folder." /out/series ;;
    "$release") cp -RL "$folder." /out/release ;;
    *) echo "cairn: warning: the patches in linux/$(basename "$folder") are not applied, because the kernel is $release" ;;
    esac
done
