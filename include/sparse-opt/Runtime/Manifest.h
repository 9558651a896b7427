//===- Manifest.h - What a compiled model holds -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A compiled model is a folder. Its manifest describes the other files, and
// records their checksums.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_MANIFEST_H
#define SPARSE_OPT_RUNTIME_MANIFEST_H

#include "sparse-opt/Runtime/Tensor.h"

#include <filesystem>
#include <variant>

namespace sparse_opt {

inline constexpr char kManifestFile[] = "manifest.json";
inline constexpr char kLibraryFile[] = "model.so";
/// Written by `writeSafetensors` with `abi::kBufferAlignment`.
inline constexpr char kWeightsFile[] = "weights.safetensors";
/// These two exist only for a GPU target.
inline constexpr char kCubinFile[] = "kernels.cubin";
inline constexpr char kPtxFile[] = "kernels.ptx";
/// This one exists only if the model was trained, or is being trained.
inline constexpr char kCheckpointFile[] = "checkpoint.safetensors";

struct Manifest {
  /// Version 2 may use the GPU's scratch memory and tensor maps, which runtimes
  /// of version 1 lack. Every earlier version still loads.
  static constexpr int64_t kFormatVersion = 2;

  /// A fixed size, or the name of one of the entry point's symbols.
  using Dim = std::variant<int64_t, std::string>;

  struct Input {
    std::string name;
    DType dtype = DType::F32;
    std::vector<Dim> dims;
  };

  struct Output {
    std::string name;
    DType dtype = DType::F32;
    int64_t rank = 0;
  };

  /// The lists are in the order of the tables of `abi::Call`.
  struct EntryPoint {
    std::string name;
    /// Each is a dimension of at least one input.
    std::vector<std::string> symbols;
    std::vector<Input> inputs;
    std::vector<Output> outputs;
  };

  /// "cpu", or a GPU architecture such as "sm_80".
  std::string target = "cpu";
  /// What the library needs of the host, by LLVM's names, such as "avx2".
  std::vector<std::string> cpuFeatures;
  /// Tensors of the weights file, in the order of `abi::Call::parameters`.
  std::vector<std::string> parameters;
  /// The parameters that calls may change. The file has their first values.
  std::vector<std::string> state;
  /// The messages of the checks that compiled code makes.
  std::vector<std::string> checks;
  /// The names of the GPU kernels, as `abi::Launch::kernel` counts them.
  std::vector<std::string> kernels;
  std::vector<EntryPoint> entryPoints;

  bool targetsGPU() const { return target != "cpu"; }
};

/// Throws an `Error` that names `input`, unless `tensor` fits it.
void checkInput(const Manifest::Input &input, const TensorView &tensor);

/// Writes the manifest into `folder`. Call it last: it records the sizes and
/// checksums of the other files. Throws `Error` on failure.
void writeManifest(const std::filesystem::path &folder,
                   const Manifest &manifest);

/// Reads the manifest in `folder`. Throws `Error` if its format is too new, or
/// if it or any file that it describes is missing or damaged.
Manifest readManifest(const std::filesystem::path &folder);

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_MANIFEST_H
