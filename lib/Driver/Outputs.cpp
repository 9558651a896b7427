//===- Outputs.cpp - Where a compilation writes ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Outputs.h"

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Interrupt.h"
#include "sparse-opt/Runtime/Manifest.h"

using namespace mlir::asp;
using namespace sparse_opt;
namespace fs = std::filesystem;

constexpr char kDataSuffix[] = ".data";

/// The path from `folder` to `path`, if that lies in it or is it.
static std::optional<fs::path> findInside(const fs::path &path,
                                          const fs::path &folder) {
  fs::path relative = fs::relative(fs::absolute(path), fs::absolute(folder));
  if (relative.empty() || *relative.begin() == "..")
    return std::nullopt;
  return relative;
}

static bool isModelFile(const fs::path &name) {
  return llvm::is_contained<fs::path>(
      {kManifestFile, kLibraryFile, kWeightsFile, kCubinFile, kPtxFile,
       kCheckpointFile, kReportFile, kReportPage},
      name);
}

static const std::string &requirePath(const char *flag,
                                      const std::string &path) {
  if (path.empty())
    throw Error(flag, " needs a path");
  return path;
}

void mlir::asp::requireOutside(const std::string &input,
                               const std::string &folder) {
  if (findInside(requirePath("an input", input), requirePath("-o", folder)))
    throw Error("refusing to replace ", fs::path(folder),
                ": it holds the input ", fs::path(input));
}

Outputs::Outputs(const CompileOptions &options, AtomicOutput::Kind kind)
    : model(requirePath("-o", options.outputFolder), kind) {
  for (const auto &input : {std::optional(options.model), options.weights})
    if (input)
      requireOutside(*input, options.outputFolder);
  for (const std::string &input :
       llvm::concat<const std::string>(options.calibration, options.heldOut))
    requireOutside(input, options.outputFolder);

  // The model's folder is replaced whole, so what goes into it is staged there.
  auto stage = [&](const char *flag,
                   const std::string &path) -> std::optional<fs::path> {
    std::optional<fs::path> inside =
        findInside(requirePath(flag, path), options.outputFolder);
    if (inside && isModelFile(*inside->begin()))
      throw Error(flag, " would overwrite the compiled model's ",
                  *inside->begin());
    return inside ? std::optional(model.getPath() / *inside) : std::nullopt;
  };

  if (options.keepIR)
    irFolder = stage("--keep-ir", *options.keepIR).value_or(*options.keepIR);
  if (options.exportSpQR) {
    spqrFolder = stage("--export-spqr", *options.exportSpQR);
    if (spqrFolder)
      fs::create_directories(*spqrFolder);
    else
      spqrFolder =
          spqr.emplace(*options.exportSpQR, AtomicOutput::Kind::NewFolder)
              .getPath();
  }
  auto stageFile = [&](const char *flag, const std::string &path,
                       std::optional<AtomicOutput> &output) {
    std::optional<fs::path> inside = stage(flag, path);
    if (!inside)
      return output.emplace(path, AtomicOutput::Kind::File).getPath();
    fs::create_directories(inside->parent_path());
    return *inside;
  };
  if (options.exportWeights)
    weightsFile =
        stageFile("--export-weights", *options.exportWeights, weights);
  if (options.exportONNX)
    onnxFile = stageFile("--export-onnx", *options.exportONNX, onnx);
  if (onnx)
    onnxData.emplace(*options.exportONNX + kDataSuffix,
                     AtomicOutput::Kind::File);
}

fs::path Outputs::getONNXDataFile() const {
  return onnxData ? onnxData->getPath()
                  : fs::path(onnxFile->string() + kDataSuffix);
}

void Outputs::commit() {
  throwIfInterrupted();
  allocations.throwIfAnyFailed();
  model.commit();
  if (weights)
    weights->commit();
  if (spqr)
    spqr->commit();
  if (onnxData && fs::exists(onnxData->getPath()))
    onnxData->commit();
  if (onnx)
    onnx->commit();
}
