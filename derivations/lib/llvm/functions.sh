# shellcheck shell=sh
# Sourced. What a build that uses compile.sh and link.sh does around ninja.

# Steps are shared only under equal environments, so what differs between stages reaches the launchers in a file.
move_flags_to_file() {
    printf '%s\n' "$CODEGEN" "${CODEGEN_FLAGS-}" "${LAST_LINK_FLAGS-}" "${EXECUTABLE_FLAGS-}" "${CXXFLAGS-}" >/build/codegen
    unset CODEGEN CODEGEN_FLAGS LAST_LINK_FLAGS EXECUTABLE_FLAGS
}

# generate_headers TARGET...
# A precompiled header may include generated files that the first source to ask for it does not wait for.
# Only the public ones are built here. LLVM's come first, as one of MLIR's generators is made of LLVM's libraries.
generate_headers() {
    headers=$(ninja -C /build -t graph "$@" | sed -En 's/^[^ ]* \[label="([^/][^"]*\.(inc|h))"\]$/\1/p')
    for folder in include 'tools/[^/]*/include'; do
        # shellcheck disable=SC2046 # paths without spaces
        set -- $(echo "$headers" | grep "^$folder/")
        [ $# = 0 ] || build "$@"
    done
}

# An installed archive must hold its members, not name them.
fill_thin_archives() {
    for archive in /out/lib/*.a; do
        if [ -e "/build/${archive#/out/}.members" ]; then
            rm "$archive"
            llvm-ar qcsL "$archive" "/build/${archive#/out/}"
        fi
    done
}
