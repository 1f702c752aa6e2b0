"""Compiler flags on their way into a derivation."""

_NATIVE = ["-march=native", "-mcpu=native", "-mtune=native"]

def check_flags(flags):
    """Returns `flags`, a string or a list of strings, unless one depends on the CPU that builds."""
    text = flags if type(flags) == "string" else " ".join(flags)
    for native in _NATIVE:
        if native in text:
            fail(
                native + " is refused: the output would depend on the machine that builds it, " +
                "and reach other machines under the same key. Name the CPU, as in " +
                native.replace("native", "znver4") + " or -march=x86-64-v3",
            )
    return flags

def with_flags(env, flags):
    """Returns `env` with the lists in `flags`, a dict by variable name, appended to those variables."""
    env = dict(env)
    for name, more in flags.items():
        if more:
            env[name] = " ".join(([env[name]] if env.get(name) else []) + more)
    check_flags(list(env.values()))
    return env
