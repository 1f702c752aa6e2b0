#!/bin/sh
# The kernel's CC. Only a compile that writes a dependency file is a step: make also probes the
# compiler through its standard input, which a step does not have.
case " $* " in
*" -Wp,-MMD,"*) exec cairn-step clang "$@" ;;
*) exec clang "$@" ;;
esac
