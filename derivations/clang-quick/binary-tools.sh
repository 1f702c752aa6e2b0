#!/bin/sh
# Builds llvm-ar, llvm-nm, llvm-objcopy and the like from the folders in /in/tools as one executable.
# Debian's own need libLLVM.so and some forty other shared libraries.
set -eu
# shellcheck source=derivations/clang-quick/libraries.sh
. /in/libraries.sh

# compile SOURCE FOLDER [FLAG...]
compile() {
    source=$1 folder=$2
    shift 2
    # shellcheck disable=SC2086 # CXXFLAGS is a list of words
    clang++ $CXXFLAGS -I"$llvm/include" -Iinclude -I"$folder" "$@" -c "$source" -o "$folder/${source##*/}.o"
}

for tool in /in/tools/*; do
    name=${tool##*/}
    mkdir "$name"
    for options in "$tool"/*Opts.td; do
        [ -e "$options" ] || continue
        llvm-tblgen -gen-opt-parser-defs -I "$llvm/include" -I "$tool" "$options" -o "$name/$(basename "$options" .td).inc"
    done
    for source in "$tool"/*.cpp; do
        compile "$source" "$name" -Dmain=llvm_strings_main
    done
done
mkdir main
compile /in/binary-tools.cpp main

mkdir /out/bin
link_with_llvm /out/bin/llvm-tools ./*/*.o
for name in addr2line ar cxxfilt nm objcopy objdump ranlib readelf readobj size strings strip symbolizer; do
    ln -s llvm-tools "/out/bin/llvm-$name"
done
