//===- Export.cpp - Writing weights back to ONNX --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Functions.h"
#include "GraphEditor.h"
#include "ScalarBuilder.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Lets protobuf write to an LLVM stream, which keeps its own errors.
class StreamAdaptor : public google::protobuf::io::CopyingOutputStream {
public:
  explicit StreamAdaptor(raw_ostream &os) : os(os) {}

  bool Write(const void *buffer, int size) override {
    os.write(static_cast<const char *>(buffer), size);
    return true;
  }

private:
  raw_ostream &os;
};
} // namespace

/// Protobuf can neither write nor read a larger message.
constexpr int64_t kMaxModelBytes = INT32_MAX;

static LogicalResult emitTooLarge(ErrorEmitter emitError) {
  return emitError() << "with its weights inside, the model would exceed the "
                        "2 GB that an ONNX file can hold";
}

std::string asp::getMaskedBytes(ParamOp param, ParamOp mask) {
  SmallVector<char> storage;
  ArrayRef<char> values = getBytes(param.getValue(), storage);
  std::string bytes(values.begin(), values.end());
  if (!mask)
    return bytes;
  int64_t stride = getElementBytes(param.getTensorType().getElementType());
  for (auto [index, isKept] :
       llvm::enumerate(getBytes(mask.getValue(), storage)))
    if (!isKept)
      std::fill_n(&bytes[index * stride], stride, 0);
  return bytes;
}

static LogicalResult writeParam(ParamOp param, ParamOp mask,
                                onnx::TensorProto &tensor,
                                ErrorEmitter emitError) {
  FailureOr<Type> elementType =
      importElementType(tensor.data_type(), param.getContext(), emitError);
  if (failed(elementType))
    return failure();
  RankedTensorType type = param.getTensorType();
  // Raising splits the first dimension of a grouped convolution's weight.
  SmallVector<int64_t> shape(type.getShape());
  if (shape.size() > 1 && std::ssize(shape) == tensor.dims_size() + 1) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  if (!llvm::equal(shape, tensor.dims()) || type.getEncoding() ||
      type.getElementType() != getSignless(*elementType))
    return emitError() << "its type " << type
                       << " differs from that in the source model";
  if (mask && mask.getType() != getMaskType(type))
    return emitError() << "its mask has the wrong type " << mask.getType();
  setTensorElements(tensor, getMaskedBytes(param, mask));
  return success();
}

static LogicalResult writeParams(ModuleOp module, onnx::GraphProto &graph,
                                 const DenseSet<Operation *> &written,
                                 ErrorEmitter emitError) {
  llvm::StringMap<onnx::TensorProto *> initializers;
  llvm::StringMap<onnx::NodeProto *> constants;
  // Two subgraphs may use one name.
  llvm::StringMap<int> numDefinitions;
  walkGraphs(graph, [&](onnx::GraphProto &inner) {
    for (onnx::TensorProto &tensor : *inner.mutable_initializer()) {
      initializers[tensor.name()] = &tensor;
      ++numDefinitions[tensor.name()];
    }
    for (onnx::NodeProto &node : *inner.mutable_node()) {
      if (node.op_type() != "Constant" || node.output_size() != 1)
        continue;
      constants[node.output(0)] = &node;
      ++numDefinitions[node.output(0)];
    }
  });

  SymbolTable symbols(module);
  SmallVector<std::pair<ParamOp, onnx::TensorProto *>> matches;
  for (ParamOp param : module.getOps<ParamOp>()) {
    // A weight in groups was imported so, and nothing changes it.
    if (written.contains(param) || isa<GroupQuantizedAttr>(param.getValue()))
      continue;
    StringRef name = param.getSourceName().value_or(param.getSymName());
    if (numDefinitions.lookup(name) > 1)
      return emitError() << "the source model has several tensors '" << name
                         << "'";
    // The constants of a function stay as they are.
    if (name.starts_with(kLocalPrefix) && !symbols.lookup(param.getMaskName()))
      continue;
    onnx::TensorProto *tensor = initializers.lookup(name);
    if (onnx::NodeProto *node = constants.lookup(name))
      tensor = normalizeConstant(*node);
    if (tensor) {
      matches.emplace_back(param, tensor);
      continue;
    }
    // Masks and evaluated shapes are ours, but a weight must not get lost.
    if (param.getTensorType().getElementType().isFloat())
      return emitError() << "the source model has no tensor '" << name << "'";
  }

  for (auto [param, tensor] : matches) {
    auto mask = symbols.lookup<ParamOp>(param.getMaskName());
    if (failed(writeParam(param, mask, *tensor, [&] {
          return emitError() << "parameter '" << param.getSymName() << "': ";
        })))
      return failure();
  }
  return success();
}

/// Brings the tensors that are still external into the model.
static LogicalResult inlineExternalData(onnx::GraphProto &root,
                                        StringRef sourcePath,
                                        ErrorEmitter emitError) {
  SmallVector<onnx::TensorProto *> tensors;
  walkGraphs(root, [&](onnx::GraphProto &graph) {
    for (onnx::TensorProto &tensor : *graph.mutable_initializer())
      tensors.push_back(&tensor);
    for (onnx::NodeProto &node : *graph.mutable_node())
      for (onnx::AttributeProto &attribute : *node.mutable_attribute())
        if (attribute.has_t())
          tensors.push_back(attribute.mutable_t());
  });

  for (onnx::TensorProto *tensor : tensors) {
    if (tensor->data_location() != onnx::TensorProto::EXTERNAL)
      continue;
    auto buffer = mapExternalData(*tensor, sourcePath, [&] {
      return emitError() << "tensor '" << tensor->name() << "': ";
    });
    if (failed(buffer))
      return failure();
    setTensorData(*tensor, (*buffer)->getBuffer().str());
  }
  return success();
}

/// Moves the large initialisers to the file at `path`.
static LogicalResult writeExternalData(onnx::GraphProto &graph, StringRef path,
                                       ErrorEmitter emitError) {
  // Readers want shapes and axes inside the model, and map the rest by page.
  constexpr size_t kPageBytes = 4096;
  std::error_code error;
  llvm::raw_fd_ostream os(path, error);
  if (!error) {
    for (onnx::TensorProto &tensor : *graph.mutable_initializer()) {
      if (tensor.raw_data().size() < kPageBytes)
        continue;
      std::unique_ptr<std::string> bytes(tensor.release_raw_data());
      os.write_zeros(-os.tell() % kPageBytes);
      auto addEntry = [&](const char *key, const Twine &value) {
        onnx::StringStringEntryProto &entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(value.str());
      };
      addEntry("location", llvm::sys::path::filename(path));
      addEntry("offset", Twine(os.tell()));
      addEntry("length", Twine(bytes->size()));
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      os << *bytes;
    }
    os.close();
    error = os.error();
    os.clear_error();
  }
  if (error)
    return emitError() << "cannot write its data: " << error.message();
  return success();
}

LogicalResult asp::exportONNX(ModuleOp module, StringRef sourcePath,
                              raw_ostream &os, StringRef dataPath) {
  auto emitError = [&] {
    return mlir::emitError(UnknownLoc::get(module.getContext()))
           << "cannot export to ONNX: ";
  };
  // Copying the weights first would only delay the refusal.
  int64_t totalBytes = 0;
  for (ParamOp param : module.getOps<ParamOp>())
    if (isa<FloatType>(param.getTensorType().getElementType()) &&
        !isa<GroupQuantizedAttr>(param.getValue()))
      totalBytes += getStorageBytes(param.getTensorType());
  if (totalBytes > kMaxModelBytes && dataPath.empty())
    return emitTooLarge(emitError);

  onnx::ModelProto model;
  if (failed(readModel(sourcePath, model, module.getContext())))
    return failure();
  auto written = exportQuantizers(module, model, sourcePath, emitError);
  if (failed(written) ||
      failed(
          writeParams(module, *model.mutable_graph(), *written, emitError)) ||
      failed(inlineExternalData(*model.mutable_graph(), sourcePath, emitError)))
    return failure();
  if (model.ByteSizeLong() > kMaxModelBytes && !dataPath.empty() &&
      failed(writeExternalData(*model.mutable_graph(), dataPath, emitError)))
    return failure();
  if (model.ByteSizeLong() > kMaxModelBytes)
    return emitTooLarge(emitError);

  StreamAdaptor adaptor(os);
  google::protobuf::io::CopyingOutputStreamAdaptor stream(&adaptor);
  if (!model.SerializeToZeroCopyStream(&stream) || !stream.Flush())
    return emitError() << "the model cannot be serialised";
  return success();
}
