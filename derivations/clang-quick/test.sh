#!/bin/sh
# Tests the toolchain in /out against Debian's, whose libraries it was made from.
# shellcheck disable=SC2016 # the commands given to `same` expand their own variables
set -eu
ours=/out debian=/usr/lib/llvm-22

# same COMMAND: leaves the same files, and prints the same, with $toolchain set to either.
same() {
    echo "+ $1"
    for toolchain in "$ours" "$debian"; do
        mkdir work
        export toolchain
        (cd work && PATH=$toolchain/bin:/usr/bin sh -eu -c "$1" >output && rm -f ./*.d)
        mv work "by-${toolchain##*/}"
    done
    diff -r "by-${ours##*/}" "by-${debian##*/}"
    rm -r "by-${ours##*/}" "by-${debian##*/}"
}

cat >hello.cpp <<'EOF'
#include <iostream>
#include <stdexcept>
int main() {
  try {
    throw std::runtime_error("hello");
  } catch (const std::exception &error) {
    std::cout << error.what() << "\n";
  }
}
EOF
echo '#include <stdint.h>
int64_t sum(int32_t *a, int n) { int64_t s = 0; while (n--) s += a[n]; return s; }' >sum.c

# Kernel files outside the training set, then the binary tools on what they link to.
same 'LINUX=/in/linux sh /in/sample.sh "$toolchain" /in/x86_64 kernel/sys.o lib/xarray.o arch/x86/lib/memcpy_64.o
    llvm-ar rcD all.a ./*.o; llvm-ranlib all.a; llvm-nm all.a; llvm-size vmlinux; llvm-strings vmlinux
    llvm-readelf -a vmlinux; llvm-readobj -S vmlinux; llvm-objdump -dr vmlinux; llvm-addr2line -fe vmlinux.ro 0
    llvm-objcopy -O binary -j .text vmlinux text; llvm-strip -o stripped vmlinux; llvm-cxxfilt _Z1fi'

same 'for target in aarch64-linux-gnu armv7-linux-gnueabihf; do
    clang --target=$target -O2 -ffreestanding -c ../sum.c -o $target.o; ld.lld -shared $target.o -o $target.so; done'

# C++, ThinLTO and a runtime from the resource folder.
"$ours/bin/clang++" -O2 -flto=thin -fuse-ld=lld -fsanitize=undefined hello.cpp -o hello
[ "$(./hello)" = hello ]
[ "$("$ours/bin/clang" -print-resource-dir)" = "$ours/lib/clang/22" ]
