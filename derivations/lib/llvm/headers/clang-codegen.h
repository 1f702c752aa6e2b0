// For clang's generation of IR.
#include "clang-ast.h"
#include "/in/src/clang/lib/CodeGen/CGCXXABI.h"
#include "/in/src/clang/lib/CodeGen/CGDebugInfo.h"
#include "/in/src/clang/lib/CodeGen/CodeGenFunction.h"
#include "/in/src/clang/lib/CodeGen/CodeGenModule.h"
