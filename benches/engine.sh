#!/usr/bin/env bash
# The store and the scheduler beside Nix, each side in turn, every timing ending with a sync.
# Usage: benches/engine.sh CAIRN LLVM_ARCHIVE [ROUNDS]      Needs nix-bin and busybox-static.
set -euo pipefail
cairn=$(realpath "$1") archive=$(realpath "$2") rounds=${3:-3}
work=$(mktemp -d -p "${BENCH_DIR:-/var/tmp}")
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"

# timed NAME COMMAND...: appends the seconds taken to times/NAME.
timed() {
    local name=$1 start
    shift
    sync
    start=$EPOCHREALTIME
    "$@" >output 2>&1 || { cat output >&2; exit 1; }
    sync
    awk "BEGIN { print $EPOCHREALTIME - $start }" >>"times/$name"
}

median() { sort -g "times/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }

row() {
    awk -v work="$1" -v peer="$3" -v ours="$(median "cairn-$2")" -v theirs="$(median "peer-$2")" \
        'BEGIN { printf "| %s | %.3f s | %s %.2f s | %.1f |\n", work, ours, peer, theirs, theirs / ours }'
}

mkdir -p times root/bin
cp /bin/busybox root/bin/sh
cat >build.star <<EOF
_root = local("root")
trivial = tree({str(n): derivation(name = "d%d" % n, root = _root, script = "echo %d > /out/n" % n) for n in range(300)})
unpacked = tree({"README": unpack(local("$archive")).path("README.md")})
EOF
cat >trivial.nix <<'EOF'
builtins.genList (n: derivation {
  name = "d${toString n}";
  system = builtins.currentSystem;
  builder = "${./root}/bin/sh";
  args = [ "-c" "echo ${toString n} > $out" ];
}) 300
EOF
nix=(--store "$work/nix" --option substituters "" --option build-users-group "" --option sandbox true --option sandbox-paths "")
export CAIRN_STORE=$work/store

for _ in $(seq "$rounds"); do
    mkdir llvm
    "$cairn" add "$archive" >/dev/null
    timed peer-unpack tar -xf "$archive" -C llvm --strip-components=1
    timed cairn-unpack "$cairn" build unpacked --no-link
    for turn in add again; do
        timed "peer-$turn" nix-store "${nix[@]}" --add llvm
        timed "cairn-$turn" "$cairn" --store second add llvm
    done
    for turn in trivial nothing; do
        timed "peer-$turn" nix-build "${nix[@]}" trivial.nix -j2 --no-out-link
        timed "cairn-$turn" "$cairn" build trivial -j2 --no-link
    done
    chmod -R u+w nix store
    rm -rf llvm nix store second
done

echo "| work | cairn | peer | times as fast |"
echo "| --- | --- | --- | --- |"
row "add the LLVM source tree" add Nix
row "add it again, unchanged" again Nix
row "300 trivial derivations, \`-j2\`" trivial Nix
row "the same with nothing to do" nothing Nix
row "unpack the LLVM archive" unpack "\`tar -xf\`"
