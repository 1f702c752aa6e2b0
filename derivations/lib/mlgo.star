"""Compiles TensorFlow models into LLVM, to guide its inliner and its register allocator."""

load("roots.star", "llvm_root")
load("wheels.star", "with_wheels")

# Makes a compiler that holds a register allocation model use it.
USE_REGALLOC_MODEL = "-mllvm=-regalloc-enable-advisor=release"

_PACKAGES = ["python3"] + ["python3-" + name for name in "absl astunparse distutils flatbuffers gast numpy packaging protobuf requests six termcolor typing-extensions wrapt".split()]

# Later releases of TensorFlow no longer ship a runtime that LLVM can build.
_WHEELS = {
    "ml_dtypes-0.3.2-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl": "2c34f2ba9660b21fe1034b608308a01be82bbef2a92fb8199f24dc6bad0d5226",
    "opt_einsum-3.4.0-py3-none-any.whl": "69bb92469f86a1565195ece4ac0323943e83477171b91d24c35afe028a90d7cd",
    "tensorflow_cpu-2.15.1-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl": "54660c074d7241a503e81edfd9f5ef5af88f64051b72e2945f26318c790f2d26",
}
_ENV = {"PYTHONHASHSEED": "0", "TF_CPP_MIN_LOG_LEVEL": "2"}

def _tensorflow():
    """Not a constant, which every toolchain would have to pin."""
    return with_wheels(llvm_root(_PACKAGES), _WHEELS)

def mlgo(name, inliner = None, regalloc = None):
    """Returns struct(inputs, defines), for `llvm_build`. Each model is a tree that holds one saved model, or None."""
    models = {kind: model for kind, model in {"InlinerSizeModel": inliner, "RegAllocEvictModel": regalloc}.items() if model}
    if not models:
        return struct(inputs = {}, defines = {})
    compiled = derivation(
        name = name,
        root = _tensorflow(),
        inputs = {"models": tree(models), "mlgo": local("mlgo")},
        env = _ENV,
        script = "sh /in/mlgo/compile.sh",
        memory = "2G",
    )

    # Without "none", LLVM would make up a mock model for the one that is missing.
    defines = {"LLVM_INLINER_MODEL_PATH": "none", "LLVM_RAEVICT_MODEL_PATH": "none", "TENSORFLOW_AOT_PATH": "/in/mlgo"}
    for kind in models:
        defines["LLVM_OVERRIDE_MODEL_HEADER_" + kind.upper()] = "/in/mlgo/{}.h".format(kind)
        defines["LLVM_OVERRIDE_MODEL_OBJECT_" + kind.upper()] = "/in/mlgo/{}.o".format(kind)
    headers = _tensorflow().path("usr/lib/python3/dist-packages/tensorflow/include")
    return struct(inputs = {"mlgo": tree({".": compiled, "include": headers})}, defines = defines)

def mock_model(name, src, script):
    """The saved model that `script`, in LLVM's llvm/lib/Analysis/models, makes. It has the right shape and has learnt nothing."""
    return derivation(
        name = name,
        root = _tensorflow(),
        inputs = {"generate.py": src.path("llvm/lib/Analysis/models/" + script)},
        env = _ENV,
        script = "python3 /in/generate.py /out",
        memory = "2G",
    )
