"""Models for trying clang's `mlgo_` options. They have learnt nothing, so a compiler that follows them makes worse code."""

load("lib/llvm.star", "llvm_source")
load("lib/mlgo.star", "mock_model")

mlgo_mock_inliner = mock_model("mlgo-mock-inliner", llvm_source(), "gen-inline-oz-test-model.py")
mlgo_mock_regalloc = mock_model("mlgo-mock-regalloc", llvm_source(), "gen-regalloc-eviction-test-model.py")
