//===- Outputs.h - Where a compilation writes -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_OUTPUTS_H
#define SPARSE_OPT_LIB_DRIVER_OUTPUTS_H

#include "AllocationWatch.h"
#include "sparse-opt/Driver/Compile.h"
#include "sparse-opt/Runtime/AtomicOutput.h"

namespace mlir::asp {

inline constexpr char kReportFile[] = "report.json";
inline constexpr char kReportPage[] = "report.html";

/// Throws if replacing the output `folder` would destroy `input`.
void requireOutside(const std::string &input, const std::string &folder);

/// The places where a compilation writes. The compiled model and the
/// exports reach their destinations only on `commit`. Kept IR appears as it
/// is made, to explain a failure too, unless it belongs in the model's folder.
/// Failures throw `sparse_opt::Error`.
class Outputs {
public:
  Outputs(const CompileOptions &options, sparse_opt::AtomicOutput::Kind kind);

  const std::filesystem::path &getModelFolder() const {
    return model.getPath();
  }
  const std::optional<std::filesystem::path> &getONNXFile() const {
    return onnxFile;
  }
  /// Where the ONNX file's external data goes, if it needs any.
  std::filesystem::path getONNXDataFile() const;
  const std::optional<std::filesystem::path> &getSpQRFolder() const {
    return spqrFolder;
  }
  const std::optional<std::filesystem::path> &getWeightsFile() const {
    return weightsFile;
  }
  const std::optional<std::filesystem::path> &getIRFolder() const {
    return irFolder;
  }

  void commit();

private:
  AllocationWatch allocations;
  sparse_opt::AtomicOutput model;
  /// Absent for an export that is part of the model's folder.
  std::optional<sparse_opt::AtomicOutput> onnx, onnxData, spqr, weights;
  std::optional<std::filesystem::path> onnxFile, spqrFolder, weightsFile,
      irFolder;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_OUTPUTS_H
