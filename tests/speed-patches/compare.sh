#!/bin/sh
# Compares what /in/toolchain and Debian's clang of the same version say about clang's own C tests.
set -eu

# Debian's clang does not have strlcpy and strlcat built in, and `__debug` crashes clang or shows its insides.
grep -rLE --include='*.c' 'strlcpy|strlcat|__debug' /in/tests/C /in/tests/Lexer /in/tests/Parser /in/tests/Preprocessor /in/tests/Sema | sort >files
# -Weverything alone would not do: some of its warnings make clang build every control flow graph, and three turn the first patch off.
for flags in '-Wall -Wextra -Wimplicit-fallthrough -Wconditional-uninitialized -Wtautological-compare' '-Weverything -Wno-padded -Wno-packed -Wno-unaligned-access' -Weverything; do
    for side in /usr/local /in/toolchain; do
        while read -r file; do
            # shellcheck disable=SC2086 # a list of words
            "$side/bin/clang" -cc1 -triple x86_64-linux-gnu -fgnuc-version=4.2.1 -fsyntax-only -isystem /usr/lib/llvm-22/lib/clang/22/include \
                $flags "$file" 2>&1 </dev/null | grep -aE '^/in/.*: (warning|error|note): ' || true
        done <files | sort >"said-${side##*/}" &
    done
    wait
    diff said-local said-toolchain
    grep -q 'Wunsequenced' said-toolchain
    echo "$(wc -l <files) files, $(wc -l <said-toolchain) diagnostics, all equal, with $flags" | tee -a /out/summary
done
