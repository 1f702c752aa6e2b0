"""Test suites of a CMake project, each a derivation apart from the build. docs/cmake.md describes them."""

load("cmake.star", "cmake", "cmake_root")

_filter = option("gtest_filter", default = "", help = "Run only the GoogleTest cases that match, as in Parser.*:-*.Slow.")
_sanitize = option("asan", default = False, help = "Build and test with AddressSanitizer.")

_COVERAGE = ["-fprofile-instr-generate", "-fcoverage-mapping"]

# Without what only ninja reads, some of which holds times.
_KEEP_BUILD = "rm -f .ninja_deps .ninja_log; find . -name CMakeFiles -prune -exec rm -r {} +; cp -a . /out"

def installed(name, installer, arguments, root = None):
    """What a self-extracting installer puts in /out, when it is run with `arguments`, which must name that folder."""
    return derivation(
        name = name,
        root = root or cmake_root(),
        inputs = {"installer": installer},
        script = "cp /in/installer installer; chmod +x installer; ./installer " + shell_quote(arguments),
    )

def cmake_tests(
        name,
        src,
        *,
        suites,
        benchmarks = {},
        targets = ["all"],
        sdks = {},
        exclude = [],
        timeout = "1h",
        root = None,
        inputs = {},
        env = {},
        cflags = [],
        ldflags = [],
        **more):
    """Returns struct(build, suites, all, coverage, benchmarks). `suites` and `benchmarks` are dicts of derivations.

    Args:
      name: the start of each derivation's name.
      suites: shell commands by name, such as "ctest -L unit". Each runs in a copy of the build folder.
      benchmarks: more such commands, for `cairn run`.
      targets: the ninja targets that they need.
      sdks: prebuilt trees by name. Each is /in/NAME, where CMake, Python, the shell and the loader look.
      exclude: regular expressions for the paths to leave out of the coverage report.
      timeout: for each suite.
      src, root, inputs, env, cflags, ldflags, **more: as for `cmake`.
    """
    root, inputs = root or cmake_root(), inputs | sdks
    tops = ["/in/" + sdk for sdk in sdks]
    if tops:
        env = {
            "CMAKE_PREFIX_PATH": ":".join(tops),
            "LD_LIBRARY_PATH": ":".join([top + lib for top in tops for lib in ["/lib", "/lib64"]]),
            "PATH": ":".join([top + "/bin" for top in tops] + ["/usr/local/bin:/usr/bin:/bin"]),
            "PYTHONPATH": ":".join(tops),
        } | env

    def build(variant, flags):
        return cmake(
            name + variant,
            src,
            targets = targets,
            root = root,
            inputs = inputs,
            env = env,
            cflags = cflags + flags,
            ldflags = ldflags + flags,
            after = _KEEP_BUILD,
            **more
        )

    def run(stage, built, command, then = "", more_env = {}, **rest):
        return derivation(
            name = name + stage,
            root = root,
            inputs = inputs | {"src": src, "build": built},
            env = env | more_env | ({"GTEST_FILTER": _filter} if _filter else {}),
            script = "cp -R /in/build/. .\nsh -euc {}\n{}".format(shell_quote(command), then),
            timeout = timeout,
            **rest
        )

    plain = build("", [])
    tested = build("-asan", ["-fsanitize=address", "-fno-omit-frame-pointer", "-g"]) if _sanitize else plain
    passed = {suite: run("-" + suite, tested, command) for suite, command in suites.items()}

    counting = build("-coverage-build", _COVERAGE)
    counts = {
        suite: run(
            "-{}-counts".format(suite),
            counting,
            command,
            then = "llvm-profdata merge --sparse /tmp/counts -o /out/counts.profdata",
            more_env = {"LLVM_PROFILE_FILE": "/tmp/counts/%4m.profraw"},
            reproducible = False,
        )
        for suite, command in suites.items()
    }
    coverage = derivation(
        name = name + "-coverage",
        root = root,
        inputs = inputs | {"src": src, "build": counting, "counts": tree(counts), "report.sh": local("cmake_tests/report.sh")},
        script = "sh /in/report.sh " + shell_quote(["--ignore-filename-regex=" + pattern for pattern in exclude]),
    )
    return struct(
        build = tested,
        suites = passed,
        all = tree(passed, name = name + "-tests"),
        coverage = coverage,
        benchmarks = {each: run("-" + each, plain, command, reproducible = False) for each, command in benchmarks.items()},
    )
