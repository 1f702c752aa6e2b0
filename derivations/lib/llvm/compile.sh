#!/bin/bash
# Usage: compile.sh COMPILER FLAG... -MD -MT OBJECT -MF DEPFILE -o OBJECT -c SOURCE
# Compiles in two steps. The first parses, on top of a precompiled header, and is the same in every
# stage. The second optimises its bitcode with the flags of this one. A `direct` build does both at once.
set -eu
shopt -s extglob

source=${!#} object=${*: -3:1}
[[ $source == *.@(c|cc|cpp) && ${*: -9:1} == -MD ]] || exec cairn-step "$@"
command=("${@:1:$#-9}")
{ read -r codegen && read -ra codegen_flags; } </build/codegen

# Which file in headers/ suits the source. With assertions, a header's dump() methods are in every object
# that is compiled on it, so the source's library must use the one that they call.
case ${source#/in/src/} in
*.c | llvm/lib/Support/BLAKE3/*) area= ;;
llvm/lib/@(Support|TableGen|TargetParser|Option|FileCheck)/* | */utils/TableGen/*) area=support ;;
llvm/lib/@(MC|Object|ObjCopy|ObjectYAML|DebugInfo|DWARF*|Remarks|TextAPI)/* | llvm/tools/*) area=object ;;
llvm/lib/Target/*/@(MCTargetDesc|AsmParser|Disassembler|TargetInfo)/*) area=object ;;
llvm/lib/@(CodeGen|Target)/*) area=codegen ;;
llvm/lib/@(IR|Analysis|AsmParser|Bitcode|Frontend|LTO|Linker|Passes|ProfileData|SandboxIR|Transforms)/*) area=ir ;;
polly/lib/*) area=ir ;;
clang/lib/@(Basic|Format|Lex|Rewrite)/*) area=clang-basic ;;
clang/lib/Driver/*) area=clang-driver ;;
clang/lib/CodeGen/*) area=clang-codegen ;;
clang/lib/@(Sema|Parse|Serialization|Frontend|ExtractAPI)/*) area=clang-sema ;;
clang/lib/@(AST|ASTMatchers|Analysis|APINotes|Edit|Index|InstallAPI|Tooling|StaticAnalyzer)/*) area=clang-ast ;;
lld/*/*) area=lld ;;
mlir/lib/@(Support|TableGen|Analysis/Presburger|CAPI/Debug|Tools)/*) area=support ;;
mlir/lib/@(Conversion|Dialect/*/@(Transforms|TransformOps|Pipelines))/* | mlir/lib/Register*) area=mlir-passes ;;
mlir/lib/@(Bindings|ExecutionEngine)/*) area= ;;
mlir/lib/*) area=mlir-ir ;;
*) area= ;;
esac

# Sets `pch` to the area's header, precompiled with this source's flags by whoever needs it first.
precompile() {
    local word key flags=()
    for word in "${command[@]}"; do
        # Each folder has include paths of its own, which the shared headers do not use.
        [[ $word == -I* && ($word != */include || $word == */third-party/*) ]] || flags+=("$word")
    done
    key=$(md5sum <<<"${flags[*]}")
    pch=/build/$area-${key:0:8}.pch
    [[ -e $pch ]] && return
    flock 9
    [[ -e $pch || -e $pch.failed ]] ||
        cairn-step "${flags[@]}" -fpch-instantiate-templates -Xclang -fno-pch-timestamp \
            -x c++-header "/in/llvm/headers/$area.h" -o "$pch" || {
        (($? == 1)) || exit
        echo "cairn: warning: the precompiled header $area.h does not fit this LLVM, so the build goes on without it"
        : >"$pch.failed"
    }
}

bitcode=$object.bc
parse=("${command[@]}" -emit-llvm -Xclang -disable-llvm-passes -o "$bitcode" -c "$source")
[[ $codegen != direct ]] || parse=("${command[@]}" -o "$object" -c "$source")
[[ -z $area ]] || precompile 9>"/build/$area.lock"
if [[ $area && -e $pch ]]; then
    # The header's extra declarations make a name ambiguous in a few files. Only an ordinary error
    # leads to a second try, so that a crash or a lack of memory cannot change the output.
    # shellcheck disable=SC2016 # for the inner shell
    cairn-step sh -c 'said=$("$@" -include-pch "$0" 2>&1); status=$?
        [ $status != 1 ] || exec "$@"; printf %s "$said" >&2; exit $status' "$pch" "${parse[@]}"
elif [[ $source == /in/src/flang/* ]]; then
    cairn-step --memory=4G "${parse[@]}"
else
    cairn-step "${parse[@]}"
fi
[[ $codegen != direct ]] || exit 0

# -w would hide the warnings about a profile that does not fit.
optimise=()
for word in "${command[@]}" -Qunused-arguments -Wno-unknown-warning-option "${codegen_flags[@]}" -x ir -c; do
    [[ $word == -w ]] || optimise+=("$word")
done
case $codegen in
off) cairn-step "${optimise[@]}" "$bitcode" -o "$object" ;;
thin | full) cairn-step "${optimise[@]}" "-flto=$codegen" "$bitcode" -o "$object" ;;
quick)
    cairn-step bash -o pipefail -c "${optimise[*]@Q} -flto=thin ${bitcode@Q} -o - |
        ${command[*]@Q} -Qunused-arguments -O0 -x ir -c - -o ${object@Q}"
    ;;
esac
rm "$bitcode"
