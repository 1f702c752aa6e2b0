# shellcheck shell=sh
# Sourced. Runs the kernel's make on /in/linux for $ARCH, with its output in /build/kernel.

kbuild() {
    make -C /in/linux O=/build/kernel LLVM=1 "$@"
}

# Starts from /in/config if there is one, else from the make target $CONFIG, and adds the lines of $SETTINGS.
configure() {
    mkdir -p /build/kernel
    if [ -e /in/config ]; then
        tr -d '\r' </in/config >/build/kernel/.config
    else
        kbuild -s "$CONFIG"
    fi
    if [ -e /in/config ] || [ -n "$SETTINGS" ]; then
        printf '\n%s\n' "$SETTINGS" >>/build/kernel/.config
        kbuild -s olddefconfig
    fi
}
