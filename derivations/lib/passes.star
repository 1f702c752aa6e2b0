"""Pass pipelines, one derivation an action. docs/passes.md describes them."""

load("flags.star", "check_flags")
load("roots.star", "BOOTSTRAP", "llvm_root")

_root = llvm_root()
_PIPELINES = {"-O3": "default<O3>", "-Oz": "default<Oz>"}

# Named alone, instcombine runs a check for LLVM's own tests, which ordinary code fails.
_SPELLINGS = _PIPELINES | {"instcombine": "instcombine<no-verify-fixpoint>"}

# Without names and the order of uses, a module that no pass changed is written as the same bytes.
_OPT = "opt --discard-value-names --preserve-bc-uselistorder=false -o /out/module.bc"

def benchmark(name, source, files = [], flags = []):
    """The state before any action.

    Args:
      name: the start of each derivation's name.
      source: a tree with `files`; or, without those, one file of bitcode or IR text.
      files: C, C++, bitcode or IR files in `source`, which become one module.
      flags: for compiling C and C++, in `source` as the working folder.
    """
    module = derivation(
        name = name,
        root = _root,
        inputs = {"source": source, "run.sh": local("passes/link.sh")},
        env = {"FLAGS": shell_quote(check_flags(flags))},
        script = "sh /in/run.sh {}\n{} -passes=verify linked.bc".format(shell_quote(files), _OPT),
    )
    return struct(name = name, start = module, before = module, module = module)

def plugin(name, source, files, flags = []):
    """Passes of your own, for `apply`: the C++ `files` of `source`, which define llvmGetPassPluginInfo."""
    return derivation(
        name = name,
        root = llvm_root(["llvm-{}-dev".format(BOOTSTRAP)]),
        inputs = {"source": source},
        script = "cd /in/source; clang++ $(llvm-config --cxxflags) -O1 -fPIC -shared -fuse-ld=lld -o /out/plugin.so " + shell_quote(
            check_flags(flags) + ["./" + file for file in files],
        ),
    )

def apply(state, actions, timeout = "1m", plugin = None):
    """The state after `actions`: one or a list of `opt` passes, such as "instcombine", or "-O3" or "-Oz"."""
    opt = _OPT + (" --load-pass-plugin=/in/plugin/plugin.so" if plugin else "")
    for action in [actions] if type(actions) == "string" else actions:
        module = derivation(
            name = "{} {}".format(state.name, action)[:200],
            root = _root,
            inputs = {"state": state.module} | ({"plugin": plugin} if plugin else {}),
            # opt verifies what it writes.
            script = "exec {} {} /in/state/module.bc".format(opt, shell_quote("-passes=" + _SPELLINGS.get(action, action))),
            timeout = timeout,
        )
        state = struct(name = state.name, start = state.start, before = state.module, module = module)
    return state

def _measured(name, module):
    return derivation(
        name = name + " measured",
        root = _root,
        inputs = {"state": module, "run.sh": local("passes/measure.sh")},
        script = "sh /in/run.sh",
    )

def observe(state):
    """A tree with observation.json and module.ll."""
    start = struct(name = state.name, start = state.start, before = state.start, module = state.start)
    baselines = {level[1:]: _measured(state.name, apply(start, level).module) for level in _PIPELINES}
    return derivation(
        name = state.name + " observed",
        root = _root,
        inputs = baselines | {
            "now": _measured(state.name, state.module),
            "before": state.before,
            "after": state.module,
            "run.sh": local("passes/observe.sh"),
        },
        script = "sh /in/run.sh",
    )

def program(state, flags = []):
    """The state as the executable `program`, with no further optimisation of its IR. `cairn run` on it gives the build time."""
    return derivation(
        name = state.name + " linked",
        root = _root,
        inputs = {"state": state.module},
        script = "clang++ -O2 -Xclang -disable-llvm-passes -fuse-ld=lld /in/state/module.bc -o /out/program " + shell_quote(check_flags(flags)),
    )

def execution(state, arguments = [], flags = [], inputs = {}, timeout = "5m"):
    """Runs `program`. `cairn run` on it gives the run time."""
    return derivation(
        name = state.name + " executed",
        root = _root,
        inputs = inputs | {"program": program(state, flags)},
        script = "exec /in/program/program " + shell_quote(arguments),
        timeout = timeout,
    )
