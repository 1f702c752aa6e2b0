"""Checks that need another machine, which qemu emulates."""

_PACKAGES = ["busybox-static", "coreutils", "cpio", "dash", "diffutils", "findutils", "grep", "qemu-system-x86"]

def boot(name, kernel):
    """Boots the x86-64 `build_kernel` output `kernel` as far as running a program. Outputs the console's text."""
    return derivation(
        name = name,
        root = debian(_PACKAGES),
        inputs = {"image": kernel.path("image"), "qemu.sh": local("qemu/qemu.sh"), "run.sh": local("qemu/boot.sh")},
        script = "sh /in/run.sh",
        reproducible = False,
        memory = "1G",
        timeout = "10m",
    )

def retrain(name, training, shard, cpu):
    """Runs one shard of `train` under Debian's kernel on qemu's CPU model `cpu`, and fails unless the profile is the same."""
    arguments = training.arguments[shard - 1]
    return derivation(
        name = name,
        root = debian(_PACKAGES + ["kmod", "linux-image-amd64"]),
        inputs = {
            "root": arguments["root"],
            "inputs": tree(arguments["inputs"]),
            "script": file(arguments["script"]),
            "expected": training.shards[shard - 1],
            "qemu.sh": local("qemu/qemu.sh"),
            "init.sh": local("qemu/retrain-init.sh"),
            "run.sh": local("qemu/retrain.sh"),
        },
        env = arguments["env"],
        script = "sh /in/run.sh " + shell_quote(cpu),
        cores = 1,
        timeout = "1h",
    )
