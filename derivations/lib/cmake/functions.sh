# shellcheck shell=sh
# Sourced. The build folder is /build.

# configure SOURCE [STEP_OPTION]
configure() {
    step_option=${2---}
    eval "set -- -S \"\$1\" $CMAKEFLAGS"
    # A step is replayed only under the same environment, so a flag left there would
    # rerun even the commands that it does not reach.
    unset CMAKEFLAGS
    cairn-step "$step_option" cmake -G Ninja -B /build -Wno-dev --no-warn-unused-cli "$@"
    unset CC CXX FC ASMFLAGS CFLAGS CXXFLAGS FFLAGS LDFLAGS

    # Each custom command becomes one step as a whole. CMake's launcher would wrap only its
    # first word, and so cut it off from a pipe or a redirected input.
    sed -i "/^  COMMAND = /{ s/'/'\\\\''/g; s/= \(.*\)/= cairn-step sh -c '\1'/; }" /build/build.ninja

    # Generators put their dependency files here. Left to them, whichever came first would make the
    # folder, and the records of the others would hold only in the same order.
    mkdir -p /build/CMakeFiles/d

    # Otherwise installing skips a file whose time equals its destination's, as all times do in a step.
    export CMAKE_INSTALL_ALWAYS=1
}

# build TARGET...
build() {
    # Steps wait for a core themselves. The spare jobs have the next one ready when a core comes free.
    ninja -C /build -j $((CAIRN_JOBS + 2)) -- "$@"
}
