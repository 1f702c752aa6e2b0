#!/bin/sh
# Objective-C, which no kernel has.
set -eu
clang -O2 -fno-temp-file -fobjc-runtime=gnustep-2.0 -c /in/workload/counter.m
