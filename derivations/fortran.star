"""A Fortran program through PGO, with Debian's flang. docs/flang.md describes it."""

load("lib/pgo.star", "pgo")
load("lib/roots.star", "BOOTSTRAP", "llvm_root")
load("lib/training.star", "workload")
load("lib/trees.star", "together")

_build = dict(
    root = llvm_root(["flang-{}".format(BOOTSTRAP)]),
    inputs = {"tokens.f90": local("fortran/tokens.f90")},
    env = {"FFLAGS": "-O2"},
    script = "flang $FFLAGS -c /in/tokens.f90; flang ${LDFLAGS-} tokens.o -o /out/tokens",
)

fortran_plain = derivation(name = "fortran-plain", **_build)
_stages = pgo("fortran", _build, workload(["/in/program/tokens 1000"]), fortran = True)

_test = derivation(
    name = "fortran-test",
    root = llvm_root(),
    inputs = {"plain": fortran_plain, "optimized": _stages.optimized},
    script = """
        /in/plain/tokens 3000 >expected; /in/optimized/tokens 3000 | cmp expected -
        if cmp -s /in/plain/tokens /in/optimized/tokens; then echo "error: the profile changed nothing" >&2; exit 1; fi
    """,
)

fortran = together("fortran", [_stages.optimized, _test])
