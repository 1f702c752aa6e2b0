#!/bin/sh
# Usage: dist.sh JOBS
# Packs /in/toolchain as /out/NAME.tar.zst, with an info file and checksums.
# $CPU is the CPU that it was built for, $LABEL goes into the name, and $DESCRIPTION holds more lines for the info file.
set -eu

version=$(/in/toolchain/bin/clang -dumpversion)
name=clang-$version${LABEL:+-$LABEL}-$CPU-linux
cp -a /in/toolchain "$name"

find "$name" -type f ! -name '*.a' ! -name '*.o' | sort | while read -r file; do
    if [ "$(head -c 4 "$file" | tail -c 3 | tr -d '\0')" = ELF ]; then
        llvm-readelf --dynamic --version-info "$file" | sed "s|^|$file |"
    fi
done >elf
glibc=$(sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' elf | sort -V | tail -n 1)

# The sanitizers' shared runtimes are loaded by users' programs, along with their C++ library.
sed -n 's|^\([^ ]*\) .*(NEEDED).*\[\(.*\)\]$|\1 \2|p' elf | grep -v "^$name/lib/clang/" | while read -r file library; do
    case $library in
    libc.so.6 | libm.so.6 | libdl.so.2 | libpthread.so.0 | librt.so.1 | libutil.so.1 | ld-linux-x86-64.so.2) ;;
    *) [ -e "$name/lib/$library" ] || { echo "error: $file needs $library, which is not part of glibc" >&2 && exit 1; } ;;
    esac
done

{
    "$name/bin/clang" --version | head -n 1
    "$name/bin/ld.lld" --version
    echo "oldest glibc: $glibc"
    echo "oldest CPU: $CPU"
    echo "$DESCRIPTION"
} | tee "/out/$name.txt" >"$name/info.txt"

# zstd's output does not depend on the number of its workers, if there is at least one.
tar --create --format=gnu --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner "$name" |
    zstd -q -15 --long=27 -T"$1" -o "/out/$name.tar.zst"

mkdir 'any folder'
tar -xf "/out/$name.tar.zst" -C 'any folder'
printf '#include <stddef.h>\nint main(void) { return 0; }\n' >test.c
"any folder/$name/bin/clang" -fuse-ld=lld --rtlib=compiler-rt -gz=zstd -g test.c -o test
./test

cd /out
sha256sum -- "$name.tar.zst" "$name.txt" >SHA256SUMS
