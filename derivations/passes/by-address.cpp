// A pass with the commonest cause of nondeterminism in a compiler: it goes through pointers in the order of their hashes.
#include "llvm/ADT/Hashing.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

struct ByAddress : PassInfoMixin<ByAddress> {
  PreservedAnalyses run(Module &module, ModuleAnalysisManager &) {
    module.getFunctionList().sort([](const Function &left, const Function &right) {
      return size_t(hash_value(&left)) < size_t(hash_value(&right));
    });
    return PreservedAnalyses::none();
  }
};

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "by-address", "1", [](PassBuilder &builder) {
            builder.registerPipelineParsingCallback(
                [](StringRef name, ModulePassManager &passes, ArrayRef<PassBuilder::PipelineElement>) {
                  if (name == "by-address")
                    passes.addPass(ByAddress());
                  return name == "by-address";
                });
          }};
}
