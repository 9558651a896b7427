//===- ModelFile.h - ONNX files and their tensors ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_MODELFILE_H
#define SPARSE_OPT_LIB_TARGET_ONNX_MODELFILE_H

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Diagnostics.h"

#include <onnx/onnx_pb.h>

namespace mlir::asp {

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

/// Parses the model at `path`, but not its external data.
LogicalResult readModel(StringRef path, onnx::ModelProto &model,
                        MLIRContext *context);

/// Whether `domain` is that of the standard operators.
inline bool isStandardDomain(StringRef domain) {
  return domain.empty() || domain == "ai.onnx";
}

/// Calls `visit` on `graph` and on every graph nested in its nodes.
void walkGraphs(onnx::GraphProto &graph,
                function_ref<void(onnx::GraphProto &)> visit);

/// The element type for a `TensorProto::DataType`, with unsigned integers
/// marked as such.
FailureOr<Type> importElementType(int64_t dataType, MLIRContext *context,
                                  ErrorEmitter emitError);

/// The inverse of that, for a type that it gives.
int exportElementType(Type type);

/// Whether a tensor of this shape is small enough that sizes in bytes cannot
/// overflow. Dynamic sizes count as one.
bool isAddressable(ArrayRef<int64_t> shape);

/// Maps the bytes of a tensor that lie outside the model at `modelPath`.
FailureOr<std::unique_ptr<llvm::MemoryBuffer>>
mapExternalData(const onnx::TensorProto &tensor, StringRef modelPath,
                ErrorEmitter emitError);

/// The elements of a tensor, laid out as for a `dense_resource`.
struct TensorData {
  /// Unsigned integers are marked as such.
  RankedTensorType type;
  AsmResourceBlob blob;
};

/// Moves the elements out of `tensor`, or maps them if they are external.
FailureOr<TensorData> takeTensorData(onnx::TensorProto &tensor,
                                     StringRef modelPath, MLIRContext *context,
                                     ErrorEmitter emitError);

/// Makes `bytes` the only data of `tensor`.
void setTensorData(onnx::TensorProto &tensor, std::string bytes);

/// Likewise for `bytes` that are laid out as for a `dense_resource`.
void setTensorElements(onnx::TensorProto &tensor, std::string bytes);

/// Rewrites a Constant node's `value_float`, `value_ints` and the like as a
/// `value` tensor, and returns that. Returns null for any other form.
onnx::TensorProto *normalizeConstant(onnx::NodeProto &node);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_MODELFILE_H
