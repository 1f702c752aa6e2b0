#!/bin/sh
# Usage: use.sh PROGRAM LINES
# Has PROGRAM/bin/FileCheck accept one input and reject another, and prints its complaint.
set -eu

seq "$2" | awk '{ print "%v" $1 " = add i32 %v" $1 - 1 ", " $1 }' >input
seq "$2" | awk '{ print "CHECK: %[[V" $1 ":v[0-9]+]] = {{add|sub}} i32 %{{.*}}, [[#" $1 "]]" }' >checks
"$1/bin/FileCheck" --input-file=input checks

echo 'CHECK-NEXT: ret i32' >>checks
status=0
"$1/bin/FileCheck" --input-file=input checks 2>&1 || status=$?
[ "$status" = 1 ]
