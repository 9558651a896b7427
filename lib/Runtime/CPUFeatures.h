//===- CPUFeatures.h - What this processor can run --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_CPUFEATURES_H
#define SPARSE_OPT_LIB_RUNTIME_CPUFEATURES_H

#include <span>
#include <string>

namespace sparse_opt {

/// Throws an `Error` that lists which of `features`, by LLVM's names, this
/// processor lacks. A name that the runtime does not know counts as lacking.
void requireCPUFeatures(std::span<const std::string> features);

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_CPUFEATURES_H
