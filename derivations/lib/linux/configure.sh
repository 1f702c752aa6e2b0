#!/bin/sh
# Usage: configure.sh [OBJECT...]
# Configures the kernel and keeps what is needed to compile single files without make: the generated
# headers, and `commands`, with a line "OBJECT ARGUMENT..." for each object asked for, or for all.
# Arguments are quoted for the shell, and name the source tree as $LINUX.
set -eu
# shellcheck source=derivations/lib/linux/kbuild.sh
. /in/kbuild.sh

configure
kbuild -s prepare0
# Nothing is built here, so objtool is not needed and the final link fails.
kbuild -n -k CONFIG_OBJTOOL= "$@" >dry-run 2>&1 || true

# shellcheck disable=SC2016 # $LINUX is for the reader to expand
sed -n "s|^set -e; *echo '  \([CA][CS]\) .* PIPE; clang -Wp,-MMD,[^ ]* \([^;]*\) -c -o \([^ ]*\) \(/in/linux/[^ ;]*\).*|\3 \2 \4|p" dry-run |
    sed 's|/in/linux|"$LINUX"|g' | sort -u >/out/commands
if [ ! -s /out/commands ]; then
    cut -c 1-300 dry-run
    echo "error: make printed no compile command" >&2
    exit 1
fi

# An object's folder is on its include path, and must exist.
sed -n 's|^\([^ ]*\)/[^/ ]* .*|/out/\1|p' /out/commands | sort -u | xargs -r mkdir -p

cd /build/kernel
cp -r --parents .config include/generated arch/*/include/generated /out
