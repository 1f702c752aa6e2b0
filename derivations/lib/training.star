"""Deterministic training: runs a workload under the shim, in shards, and merges what it records."""

load("roots.star", "llvm_root")

_shim = derivation(
    name = "training-shim",
    root = llvm_root(),
    inputs = {"src": local("shim")},
    env = {
        "CFLAGS": "-std=gnu23 -O2 -Wall -Wextra -Werror -ffreestanding -fno-pie -fno-stack-protector -mgeneral-regs-only",
        # Above the addresses at which programs are linked.
        "LDFLAGS": "-static -nostdlib -fuse-ld=lld -Wl,--image-base=0x70000000",
    },
    script = "clang $CFLAGS $LDFLAGS /in/src/*.c -o /out/shim",
    memory = "256M",
).path("shim")

def workload(commands, shards = None, root = None, inputs = {}, env = {}):
    """How to train a program, which the commands find in /in/program.

    Args:
      commands: shell commands. Each runs in an empty folder, and its raw profiles are merged when it ends.
      shards: how many derivations the commands are dealt to. By default each has its own.
      root: a tree from `llvm_root`, for commands that need more packages.
      inputs: more inputs for the commands.
      env: their environment.
    """
    if type(commands) != "list" or not commands:
        fail("a workload needs a list of at least one command")
    shards = len(commands) if shards == None else shards
    if shards < 1 or shards > len(commands):
        fail("a workload of {} commands cannot have {} shards".format(len(commands), shards))
    for name in ["program", "shim", "train.sh", "merge.sh"]:
        if name in inputs:
            fail("a workload cannot have an input named {}: training uses that name".format(name))
    return struct(
        shards = [commands[index::shards] for index in range(shards)],
        root = root or llvm_root(),
        inputs = inputs,
        env = env,
    )

def for_each_line(file, command):
    """Stands in a workload for `command` followed by each line of `file`, a path in the sandbox. Each is merged apart."""
    if not file.startswith("/") or " " in file:
        fail("for_each_line needs an absolute path without spaces, not " + repr(file))
    return "@{} {}".format(file, command)

def train(name, program, workload, merge, watch = None):
    """Runs `workload` on the tree `program`.

    Returns struct(shards, arguments, merged): the derivations, what each was declared with, and one file.

    Args:
      name: the merging derivation's name; the shards add their number.
      program: the tree that the commands see as /in/program.
      workload: from `workload`.
      merge: a script, run as `merge.sh OUTPUT INPUT...`, that reads raw profiles and its own outputs.
      watch: the path in `program` of an executable whose executed functions are to be recorded.
    """
    watched = "/in/program/" + watch if watch else "-"
    arguments = [
        dict(
            name = "{}-{}".format(name, number),
            root = workload.root,
            inputs = workload.inputs | {
                "program": program,
                "shim": _shim,
                "train.sh": local("training/train.sh"),
                "merge.sh": merge,
            },
            env = workload.env,
            script = "sh /in/train.sh " + shell_quote([watched] + commands),
            cores = 1,
            memory = "2G",
            timeout = "6h",
        )
        for number, commands in enumerate(workload.shards, 1)
    ]
    shards = [derivation(**shard) for shard in arguments]
    merged = derivation(
        name = name,
        root = workload.root,
        inputs = {
            "shards": tree({str(number): shard for number, shard in enumerate(shards, 1)}),
            "combine.sh": local("training/combine.sh"),
            "merge.sh": merge,
        },
        script = "sh /in/combine.sh {}".format(len(shards)),
        memory = "2G",
    )
    return struct(shards = shards, arguments = arguments, merged = merged.path("profile"))
