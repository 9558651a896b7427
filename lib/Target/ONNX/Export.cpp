//===- Export.cpp - Writing weights back to ONNX --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFile.h"
#include "ScalarBuilder.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

#include "llvm/Support/MemoryBuffer.h"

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

/// The value of `param`, with +0.0 wherever `mask` is clear.
static std::string getMaskedBytes(ParamOp param, ParamOp mask) {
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
  setTensorData(tensor, getMaskedBytes(param, mask));
  return success();
}

static LogicalResult writeParams(ModuleOp module, onnx::GraphProto &graph,
                                 ErrorEmitter emitError) {
  llvm::StringMap<onnx::TensorProto *> initializers;
  for (onnx::TensorProto &tensor : *graph.mutable_initializer())
    initializers[tensor.name()] = &tensor;
  llvm::StringMap<onnx::NodeProto *> constants;
  for (onnx::NodeProto &node : *graph.mutable_node())
    if (node.op_type() == "Constant" && node.output_size() == 1)
      constants[node.output(0)] = &node;

  SymbolTable symbols(module);
  int64_t totalBytes = 0;
  SmallVector<std::pair<ParamOp, onnx::TensorProto *>> matches;
  for (ParamOp param : module.getOps<ParamOp>()) {
    StringRef name = param.getSourceName().value_or(param.getSymName());
    onnx::TensorProto *tensor = initializers.lookup(name);
    if (onnx::NodeProto *node = constants.lookup(name))
      tensor = normalizeConstant(*node);
    if (tensor) {
      matches.emplace_back(param, tensor);
      totalBytes += getStorageBytes(param.getTensorType());
      continue;
    }
    // Masks and evaluated shapes are ours, but a weight must not get lost.
    if (param.getTensorType().getElementType().isFloat())
      return emitError() << "the source model has no tensor '" << name << "'";
  }
  if (totalBytes > kMaxModelBytes)
    return emitTooLarge(emitError);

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

  int64_t totalBytes = 0;
  for (onnx::TensorProto *tensor : tensors) {
    if (tensor->data_location() != onnx::TensorProto::EXTERNAL)
      continue;
    auto buffer = mapExternalData(*tensor, sourcePath, [&] {
      return emitError() << "tensor '" << tensor->name() << "': ";
    });
    if (failed(buffer))
      return failure();
    totalBytes += (*buffer)->getBufferSize();
    if (totalBytes > kMaxModelBytes)
      return emitTooLarge(emitError);
    setTensorData(*tensor, (*buffer)->getBuffer().str());
  }
  return success();
}

LogicalResult asp::exportONNX(ModuleOp module, StringRef sourcePath,
                              raw_ostream &os) {
  auto emitError = [&] {
    return mlir::emitError(UnknownLoc::get(module.getContext()))
           << "cannot export to ONNX: ";
  };
  onnx::ModelProto model;
  if (failed(readModel(sourcePath, model, module.getContext())) ||
      failed(writeParams(module, *model.mutable_graph(), emitError)) ||
      failed(inlineExternalData(*model.mutable_graph(), sourcePath, emitError)))
    return failure();
  if (model.ByteSizeLong() > kMaxModelBytes)
    return emitTooLarge(emitError);

  StreamAdaptor adaptor(os);
  google::protobuf::io::CopyingOutputStreamAdaptor stream(&adaptor);
  if (!model.SerializeToZeroCopyStream(&stream) || !stream.Flush())
    return emitError() << "the model cannot be serialised";
  return success();
}
