#!/bin/sh
# The first process of the machine that retrain.sh starts: lays out the sandbox's paths and runs the script.
set -eu
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT

for module in /*.ko; do
    insmod "$module"
done
mkdir -p /host /sandbox
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro in /host
cd /sandbox
mkdir -p in out build tmp dev proc
for entry in /host/root/*; do
    name=${entry##*/}
    if [ -L "$entry" ]; then
        cp -d "$entry" .
    elif [ -d "$entry" ] && [ ! -e "$name" ]; then
        mkdir "$name"
        mount -o bind "$entry" "$name"
    fi
done
mount -o bind /host/inputs in
mount -t 9p -o trans=virtio,msize=512000 out out
mount -t proc proc proc
mount -t devtmpfs dev dev
mkdir dev/shm
mount -t tmpfs shm dev/shm

echo "$(uname -sr) on$(grep -m 1 'model name' proc/cpuinfo | cut -d : -f 2)"
env -i /bin/chroot . /bin/sh -eu -c "$(cat /environment)
cd /build
$(cat /host/script)"
