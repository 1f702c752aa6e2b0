#!/bin/sh
# Usage: compile.sh CLANG CONFIGURED OBJECT OUTPUT [FLAG...]
# Compiles one object as the kernel's make would. CONFIGURED is the output of configure.sh,
# $LINUX is the source tree, and OUTPUT is an absolute path.
set -eu

# shellcheck disable=SC2034 # used by eval
clang=$1 configured=$2 object=$3 output=$4
shift 4
cd "$configured"
if ! line=$(grep -m 1 "^$object " commands); then
    echo "error: this kernel configuration does not build $object" >&2
    exit 1
fi
eval "exec \"\$clang\" -Wp,-MMD,\"\$output.d\" ${line#* } \"\$@\" -c -o \"\$output\""
