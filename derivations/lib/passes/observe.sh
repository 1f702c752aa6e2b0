#!/bin/sh
# Puts the counts of /in/now beside those of the baselines /in/O3 and /in/Oz.
set -eu

count() { sed "s/.*\"$2\": \([0-9]*\),.*/\1/" "/in/$1/fields"; }
against() {
    printf '"%s": {%s, "ratios": {' "$1" "$(cat "/in/$1/fields")"
    for field in blocks instructions text_size; do
        awk -v field="$field" -v now="$(count now "$field")" -v base="$(count "$1" "$field")" \
            'BEGIN { printf "%s\"%s\": %s", field == "blocks" ? "" : ", ", field, base ? sprintf("%.4f", now / base) : "null" }'
    done
    printf '}}'
}

changed=true
! cmp -s /in/before/module.bc /in/after/module.bc || changed=false
printf '{"changed": %s, %s, %s, %s}\n' "$changed" "$(cat /in/now/fields)" "$(against O3)" "$(against Oz)" >/out/observation.json
cp /in/now/module.ll /out
