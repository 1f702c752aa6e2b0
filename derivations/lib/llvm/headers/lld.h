// For the linkers.
#include "object.h"
#include "lld/Common/CommonLinkerContext.h"
#include "lld/Common/Strings.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/ELF.h"
#include "llvm/Option/ArgList.h"
#include "llvm/Support/Parallel.h"
#include "llvm/Support/TimeProfiler.h"
