#!/bin/sh
# Writes the text of /in/state/module.bc, and its counts as the fields of a JSON object.
set -eu

llvm-dis -o /out/module.ll </in/state/module.bc
llc -O2 --filetype=obj -o module.o /in/state/module.bc
text=$(llvm-size -A module.o | awk '$1 ~ /^\.text/ { sum += $2 } END { print sum + 0 }')

awk -v text="$text" '
    function object(counts, sorted, line, result) {
        for (kind in counts) print "\"" kind "\": " counts[kind] | "sort >" sorted
        close("sort >" sorted)
        while ((getline line <sorted) > 0) result = result (result ? ", " : "") line
        return "{" result "}"
    }
    /^define / { functions++; inside = 1; next }
    /^}/ { inside = 0 }
    # Cases, clauses and debug records are indented further.
    inside && /^  [^] ]/ {
        sub(/^  (%("[^"]*"|[^ ]*) = )?((must|no)?tail )?/, "")
        sub(/,$/, "", $1)
        instructions++; by_opcode[$1]++
        if ($1 ~ /^(ret|br|switch|indirectbr|invoke|callbr|resume|catchswitch|catchret|cleanupret|unreachable)$/) { blocks++; by_end[$1]++ }
    }
    END {
        printf "\"functions\": %d, \"blocks\": %d, \"instructions\": %d, \"text_size\": %d, ", functions, blocks, instructions, text
        printf "\"blocks_by_terminator\": %s, \"instructions_by_opcode\": %s\n", object(by_end, "ends"), object(by_opcode, "opcodes")
    }' /out/module.ll >/out/fields
