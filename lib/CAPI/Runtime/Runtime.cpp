//===- Runtime.cpp - C API of the runtime ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Runtime.h"

#include "sparse-opt/Runtime/DLPack.h"
#include "sparse-opt/Runtime/Session.h"
#include "sparse-opt/Version.h"

#include <algorithm>
#include <deque>

using namespace sparse_opt;

static thread_local std::string lastError;

/// Returns what `action` does or, if that throws, null or false.
template <typename Action>
static auto guard(Action action) -> decltype(action()) {
  try {
    return action();
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
  } catch (const std::exception &error) {
    lastError = error.what();
  }
  return {};
}

struct SparseOptModel {
  SparseOptModel(const char *folder, const SparseOptModelOptions &options);

  SparseOptPort describe(const std::string &name, DType dtype, size_t rank) {
    return {name.c_str(), toDLPack<DLDataType>(dtype), int(rank),
            shapes.emplace_back(rank, -1).data()};
  }

  Session session;
  const Manifest::EntryPoint &entryPoint;
  std::deque<std::vector<int64_t>> shapes;
  std::vector<SparseOptPort> inputs, outputs;
};

SparseOptModel::SparseOptModel(const char *folder,
                               const SparseOptModelOptions &options)
    : session(Model(folder, {.emulate = options.emulate}), options.numThreads),
      entryPoint(session.getModel().getEntryPoint(
          options.entryPoint ? options.entryPoint : "")) {
  for (const Manifest::Input &input : entryPoint.inputs) {
    inputs.push_back(describe(input.name, input.dtype, input.dims.size()));
    for (size_t axis = 0; axis < input.dims.size(); ++axis)
      if (const auto *size = std::get_if<int64_t>(&input.dims[axis]))
        shapes.back()[axis] = *size;
  }
  for (const Manifest::Output &output : entryPoint.outputs)
    outputs.push_back(describe(output.name, output.dtype, output.rank));
}

static bool isRowMajor(const DLTensor &tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; tensor.strides && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected)
      return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

static TensorView getView(const DLTensor &tensor, const std::string &name) {
  if (tensor.device.device_type != kDLCPU &&
      tensor.device.device_type != kDLCUDAHost)
    throw Error("input '", name, "' is not in host memory");
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape))
    throw Error("input '", name, "' has no shape");
  const auto *data = static_cast<const char *>(tensor.data);
  TensorView view = {fromDLPack(tensor.dtype, name),
                     {tensor.shape, tensor.shape + tensor.ndim},
                     data ? data + tensor.byte_offset : nullptr};
  if (view.getByteSize() != 0 && !isRowMajor(tensor))
    throw Error("input '", name, "' is not contiguous and row-major");
  return view;
}

namespace {
/// One output, which keeps the results of its call alive.
struct Output {
  Output(std::shared_ptr<const Results> all, const std::string &name);

  DLManagedTensor managed = {};
  std::shared_ptr<const Results> results;
  /// The shape and then the strides, which DLPack requires since 1.2.
  std::vector<int64_t> layout;
};
} // namespace

Output::Output(std::shared_ptr<const Results> all, const std::string &name)
    : results(std::move(all)) {
  const TensorView &view = results->getTensors().at(name);
  int rank = view.shape.size();
  layout.resize(2 * rank, 1);
  std::ranges::copy(view.shape, layout.begin());
  int64_t *strides = layout.data() + rank;
  for (int axis = rank - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * view.shape[axis];

  managed.dl_tensor = {.data = const_cast<void *>(view.data),
                       .device = {kDLCPU, 0},
                       .ndim = rank,
                       .dtype = toDLPack<DLDataType>(view.dtype),
                       .shape = layout.data(),
                       .strides = strides};
  managed.manager_ctx = this;
  managed.deleter = [](DLManagedTensor *self) {
    delete static_cast<Output *>(self->manager_ctx);
  };
}

const char *sparseOptGetVersion() { return SPARSE_OPT_VERSION; }

const char *sparseOptGetLastError() { return lastError.c_str(); }

SparseOptModel *sparseOptModelLoad(const char *folder,
                                   const SparseOptModelOptions *options) {
  return guard([&] {
    if (!folder)
      throw Error("the folder is null");
    return new SparseOptModel(folder,
                              options ? *options : SparseOptModelOptions());
  });
}

void sparseOptModelDestroy(SparseOptModel *model) { delete model; }

const SparseOptPort *sparseOptModelGetInputs(const SparseOptModel *model,
                                             size_t *count) {
  *count = model->inputs.size();
  return model->inputs.data();
}

const SparseOptPort *sparseOptModelGetOutputs(const SparseOptModel *model,
                                              size_t *count) {
  *count = model->outputs.size();
  return model->outputs.data();
}

bool sparseOptModelRun(const SparseOptModel *model, const DLTensor *inputs,
                       size_t numInputs, DLManagedTensor **outputs,
                       size_t numOutputs) {
  return guard([&] {
    if (outputs)
      std::fill_n(outputs, numOutputs, nullptr);
    if (!model || (numInputs && !inputs) || (numOutputs && !outputs))
      throw Error("the model, the inputs or the outputs are null");
    const Manifest::EntryPoint &entryPoint = model->entryPoint;
    if (numInputs != entryPoint.inputs.size() ||
        numOutputs != entryPoint.outputs.size())
      throw Error("the model has ", entryPoint.inputs.size(), " inputs and ",
                  entryPoint.outputs.size(), " outputs, but the call has ",
                  numInputs, " and ", numOutputs);

    TensorMap tensors;
    for (const Manifest::Input &input : entryPoint.inputs)
      tensors.emplace(input.name, getView(*inputs++, input.name));
    std::shared_ptr<const Results> results =
        model->session.run(tensors, entryPoint.name);

    std::vector<std::unique_ptr<Output>> created;
    for (const Manifest::Output &output : entryPoint.outputs)
      created.push_back(std::make_unique<Output>(results, output.name));
    for (std::unique_ptr<Output> &output : created)
      *outputs++ = &output.release()->managed;
    return true;
  });
}
