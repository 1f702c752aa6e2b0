# shellcheck shell=sh
# Sourced. Links programs against Debian's static LLVM libraries, keeping only the back ends in $TARGETS.

llvm=/usr/lib/llvm-22

# Debian ships no private configuration header, and the sources compiled here need nothing from it.
mkdir -p /build/include/llvm/Config
: >/build/include/llvm/Config/config.h

# Debian's libraries register every back end. Empty registration functions, which the linker
# takes in preference to an archive's, keep the unwanted ones out.
omit_other_targets() {
    sed -n 's/^LLVM_TARGET(\(.*\))$/\1/p' "$llvm/include/llvm/Config/Targets.def" | while read -r target; do
        case " $TARGETS " in *" $target "*) continue ;; esac
        for part in Target TargetInfo TargetMC TargetMCA AsmParser AsmPrinter Disassembler; do
            echo "void LLVMInitialize$target$part(void) {}"
        done
    done | clang -O2 -x c -c -o /build/omitted-targets.o -
}

# LLVM's Z3 and curl clients, compiled from /in/clients to report that they are unavailable:
# Debian's need libraries that are only shared.
omit_clients() {
    # shellcheck disable=SC2086 # CXXFLAGS is a list of words
    clang++ $CXXFLAGS -I"$llvm/include" -I/build/include -x c++ -c -o /build/omitted-clients.o - <<'EOF'
#include "llvm/Config/llvm-config.h"
#undef LLVM_WITH_Z3
#undef LLVM_ENABLE_CURL
#include "/in/clients/Z3Solver.cpp"
#include "/in/clients/HTTPClient.cpp"
EOF
}

# link_with_llvm OUTPUT INPUT...: the result needs no shared library but glibc's.
link_with_llvm() {
    omit_other_targets
    omit_clients
    # shellcheck disable=SC2086 # LDFLAGS is a list of words
    clang++ $LDFLAGS -o "$@" /build/omitted-targets.o /build/omitted-clients.o \
        "$llvm"/lib/libLLVM*.a "$llvm"/lib/libPolly*.a -l:libz.a -l:libzstd.a
}
