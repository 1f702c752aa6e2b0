// One executable that is lld when called by one of lld's names, and clang otherwise.

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/LLVMDriver.h"
#include "llvm/Support/Path.h"

int clang_main(int argc, char **argv, const llvm::ToolContext &);
int lld_main(int argc, char **argv, const llvm::ToolContext &);

// jemalloc's settings. A compiler is short-lived: huge pages spare it most of its page faults,
// and memory given back to the kernel would only be faulted in again.
extern "C" {
const char *malloc_conf = "thp:always,metadata_thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1";
}

int main(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  llvm::StringRef name = llvm::sys::path::filename(argv[0]);
  bool linker = name.contains("lld") || name == "ld" || name.ends_with("-ld");
  return (linker ? lld_main : clang_main)(argc, argv, {argv[0], nullptr, false});
}
