//===- Inputs.cpp - Checks inputs against an entry point ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Inputs.h"

#include "sparse-opt/Runtime/Error.h"

#include <algorithm>

using namespace sparse_opt;

static constexpr int64_t kUnbound = -1;

static std::string formatDims(std::span<const Manifest::Dim> dims) {
  std::string text;
  for (const Manifest::Dim &dim : dims) {
    const int64_t *size = std::get_if<int64_t>(&dim);
    text += text.empty() ? "" : ", ";
    text += size ? std::to_string(*size) : std::get<std::string>(dim);
  }
  return "[" + text + "]";
}

void sparse_opt::checkInput(const Manifest::Input &input,
                            const TensorView &tensor) {
  if (tensor.dtype != input.dtype)
    throw Error("input '", input.name, "' has type ", getName(tensor.dtype),
                ", but the model expects ", getName(input.dtype));

  if (tensor.shape.size() != input.dims.size())
    throw Error("input '", input.name, "' has shape ",
                formatShape(tensor.shape), " of rank ", tensor.shape.size(),
                ", but the model expects ", formatDims(input.dims));
  auto fits = [](const Manifest::Dim &dim, int64_t size) {
    return std::holds_alternative<std::string>(dim) ||
           std::get<int64_t>(dim) == size;
  };
  if (!std::ranges::equal(input.dims, tensor.shape, fits))
    throw Error("input '", input.name, "' has shape ",
                formatShape(tensor.shape), ", but the model expects ",
                formatDims(input.dims));

  std::span bytes(static_cast<const uint8_t *>(tensor.data),
                  tensor.getByteSize());
  if (!tensor.data && !bytes.empty())
    throw Error("input '", input.name, "' has no data");
  if (tensor.dtype == DType::Bool &&
      std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; }))
    throw Error("input '", input.name, "' holds a BOOL that is not 0 or 1");
}

/// Returns the size of `symbol`, which must be the same wherever it occurs.
static int64_t getSymbolValue(const std::string &symbol,
                              std::span<const Manifest::Input> inputs,
                              std::span<const TensorView *const> tensors) {
  int64_t value = kUnbound;
  size_t source = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i].dims.size(); ++axis) {
      const auto *name = std::get_if<std::string>(&inputs[i].dims[axis]);
      if (!name || *name != symbol)
        continue;
      int64_t size = tensors[i]->shape[axis];
      if (value != kUnbound && size != value)
        throw Error("input '", inputs[i].name, "' has shape ",
                    formatShape(tensors[i]->shape), ", where '", symbol,
                    "' is ", size, ", but it is ", value, " in input '",
                    inputs[source].name, "'");
      value = size;
      source = i;
    }
  }
  if (value == kUnbound)
    throw Error("no input gives the size of '", symbol, "'");
  return value;
}

void sparse_opt::bindInputs(const Manifest::EntryPoint &entryPoint,
                            const TensorMap &tensors, Request &request) {
  const std::vector<Manifest::Input> &inputs = entryPoint.inputs;
  for (const auto &[name, tensor] : tensors)
    if (!std::ranges::count(inputs, name, &Manifest::Input::name))
      throw Error("unknown input '", name, "'; the model's inputs are ",
                  listNames(inputs));

  request.inputs.clear();
  for (const Manifest::Input &input : inputs) {
    auto found = tensors.find(input.name);
    if (found == tensors.end())
      throw Error("missing input '", input.name, "' of type ",
                  getName(input.dtype), " and shape ", formatDims(input.dims));
    checkInput(input, found->second);
    request.inputs.push_back(&found->second);
  }

  request.symbols.clear();
  for (const std::string &symbol : entryPoint.symbols)
    request.symbols.push_back(getSymbolValue(symbol, inputs, request.inputs));
}
