//===- Inputs.h - Checks inputs against an entry point ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_INPUTS_H
#define SPARSE_OPT_LIB_RUNTIME_INPUTS_H

#include "Device.h"

namespace sparse_opt {

/// Sets the inputs and the symbols of `request`. Throws an `Error` that names
/// the first of `tensors` that does not fit `entryPoint`.
void bindInputs(const Manifest::EntryPoint &entryPoint,
                const TensorMap &tensors, Request &request);

/// Returns a text such as "'a', 'b'", of anything that has a `name`.
template <typename Range>
std::string listNames(const Range &range) {
  std::string text;
  for (const auto &element : range)
    text += (text.empty() ? "'" : ", '") + element.name + "'";
  return text.empty() ? "none" : text;
}

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_INPUTS_H
