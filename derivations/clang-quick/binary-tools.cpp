// One executable for LLVM's binary tools, which runs the one that it is called as.

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/LLVMDriver.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using Main = int(int argc, char **argv, const llvm::ToolContext &);
Main llvm_ar_main, llvm_cxxfilt_main, llvm_nm_main, llvm_objcopy_main, llvm_objdump_main,
    llvm_readobj_main, llvm_size_main, llvm_symbolizer_main;
int llvm_strings_main(int argc, char **argv);

// Each tool tells its own names apart, as llvm-objcopy does llvm-strip.
static const std::pair<llvm::StringRef, Main *> tools[] = {
    {"addr2line", llvm_symbolizer_main},
    {"ar", llvm_ar_main},
    {"cxxfilt", llvm_cxxfilt_main},
    {"nm", llvm_nm_main},
    {"objcopy", llvm_objcopy_main},
    {"objdump", llvm_objdump_main},
    {"ranlib", llvm_ar_main},
    {"readelf", llvm_readobj_main},
    {"readobj", llvm_readobj_main},
    {"size", llvm_size_main},
    {"strings", [](int argc, char **argv, auto &) { return llvm_strings_main(argc, argv); }},
    {"strip", llvm_objcopy_main},
    {"symbolizer", llvm_symbolizer_main},
};

int main(int argc, char **argv) {
  // llvm-strings alone has a plain main, which starts LLVM itself.
  llvm::StringRef name = llvm::sys::path::filename(argv[0]);
  std::optional<llvm::InitLLVM> llvm;
  if (!name.ends_with("strings"))
    llvm.emplace(argc, argv);
  for (auto [suffix, run] : tools)
    if (name.ends_with(suffix))
      return run(argc, argv, {argv[0], nullptr, false});
  llvm::errs() << "error: call this program through one of its links, such as llvm-nm\n";
  return 1;
}
