#!/bin/bash
# Usage: link.sh COMMAND...
# Runs one of CMake's archive or link commands. An LTO link becomes many steps: one that plans the
# imports, one back end for each module, and a native link. So a patch reruns only the back ends it reaches.
set -eu
shopt -s extglob

{ read -r codegen && read -ra codegen_flags && read -ra link_flags && read -ra executable_flags && read -ra cflags; } </build/codegen

words=()
for word in "$@"; do
    if [[ $word == @* ]]; then
        mapfile -t -O ${#words[@]} words < <(xargs printf '%s\n' <"${word#@}")
    else
        words+=("$word")
    fi
done

if [[ $2 == qcsD ]]; then
    printf '%s\n' "${words[@]:3}" >"$3.members"
    exec cairn-step "$1" qcsD --thin "${@:3}"
fi

link_flags=(-fuse-ld=lld "${link_flags[@]}")
[[ " $* " == *" -shared "* ]] || link_flags+=("${executable_flags[@]}")
# Profile flags bring in their runtime.
link_flags+=(-Qunused-arguments "${codegen_flags[@]}")
[[ $codegen == @(thin|full) ]] || exec cairn-step --memory=3G "$@" "${link_flags[@]}"

is_bitcode() {
    local magic
    read -r -N 2 magic <"$1" && [[ $magic == BC ]]
}

# Modules are named by their paths, so archives are replaced by their members. `all` is for
# the planning link, and `native` holds the inputs that have no back end to go through.
all=() native=() flags=() start=(--start-lib) end=(--end-lib) previous=
declare -A seen
for word in "${words[@]}"; do
    [[ $previous != -o ]] || work=$word.lto
    previous=$word
    if [[ $word == *.a && -e $word.members ]]; then
        [[ -z ${seen[$word]-} ]] || continue
        seen[$word]=1
        mapfile -t members <"$word.members"
        all+=("${start[@]}" "${members[@]}" "${end[@]}")
        native+=("${start[@]}")
        for member in "${members[@]}"; do
            is_bitcode "$member" || native+=("$member")
        done
        native+=("${end[@]}")
    elif [[ $word == *.o && -e $word ]]; then
        all+=("$word")
        is_bitcode "$word" || native+=("$word")
    else
        [[ $word != -Wl,--whole-archive ]] || start=() end=()
        [[ $word != -Wl,--no-whole-archive ]] || start=(--start-lib) end=(--end-lib)
        flags+=("$word")
    fi
done
mkdir -p "$work"
printf '%s\n' "${all[@]}" >"$work/all"

# With full LTO the planning link also generates the code, so it needs the options for LLVM itself.
plan=()
for word in "${cflags[@]}" "${codegen_flags[@]}"; do
    [[ $word != -mllvm=* ]] || plan+=("-Wl,$word")
done
cairn-step "--memory=$([[ $codegen == full ]] && echo 12G || echo 4G)" \
    "$1" "-Wl,@$work/all" "${flags[@]:1}" "${link_flags[@]}" -fuse-ld=lld "-flto=$codegen" "${plan[@]}" \
    "-Wl,--thinlto-index-only=$work/modules,--thinlto-prefix-replace=;$work/,--lto-obj-path=$work/merged.o"

sed "s|^$work/||" "$work/modules" | xargs -r -P $((CAIRN_JOBS + 2)) -I {} \
    cairn-step "$1" -O3 -ffunction-sections -fdata-sections "${cflags[@]}" "${codegen_flags[@]}" -Qunused-arguments \
    -x ir -c {} "-fthinlto-index=$work/{}.thinlto.bc" -o "$work/{}"

printf '%s\n' "$work/merged.o" "${native[@]}" | cat "$work/modules" - >"$work/native"
cairn-step --memory=3G "$1" "-Wl,@$work/native" "${flags[@]:1}" "${link_flags[@]}"
rm -r "$work"
