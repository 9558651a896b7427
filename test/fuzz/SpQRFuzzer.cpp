//===- SpQRFuzzer.cpp - Fuzzes SpQR checkpoints ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An input is a checkpoint's configuration, its index of shards, which may be
// empty, and its tensors. They are read into a fixed model as `--weights` reads
// them. Layers that are accepted must verify, decode and pack.
//
//===----------------------------------------------------------------------===//

#include "Files.h"
#include "SpQRCheckpoint.h"
#include "Support.h"
#include "sparse-opt/Compression/SpQRFragments.h"
#include "sparse-opt/Compression/SpQRStrips.h"
#include "sparse-opt/Dialect/ASP/IR/SpQR.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::asp;
using namespace sparse_opt::fuzz;
namespace fs = std::filesystem;

static constexpr size_t kNumTexts = 2;

/// seeds.py writes checkpoints with these names and shapes.
static constexpr char kModel[] = R"mlir(
asp.param @fc.weight : tensor<32x48xf32> = dense<0.0> : tensor<32x48xf32>
asp.param @fc.bias : tensor<32xf32> = dense<0.0> : tensor<32xf32>
asp.param @head.weight : tensor<32x16xf16> = dense<0.0> : tensor<32x16xf16>
    {layout = array<i64: 1, 0>, source_name = "val_1"}
asp.param @odd.weight : tensor<1x5xbf16> = dense<0.0> : tensor<1x5xbf16>
asp.param @steps : tensor<2xi64> = dense<0> : tensor<2xi64>
func.func @main(%x: tensor<1x48xf32>, %zero: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %w = asp.read @fc.weight : tensor<32x48xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<1x48xf32>, tensor<32x48xf32>)
      outs(%zero : tensor<1x32xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (m, n)>],
       pattern = #asp.pattern<dense>, group_dim = 2}
  return %y : tensor<1x32xf32>
}
)mlir";

namespace {
struct Session {
  Session() {
    context.loadDialect<ASPDialect, func::FuncDialect>();
    model = parseSourceString<ModuleOp>(kModel, &context);
    context.getDiagEngine().registerHandler([](Diagnostic &) {});
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> model;
};
} // namespace

static void writeCheckpoint(const Bundle &bundle, const fs::path &folder) {
  const std::string &index = bundle.texts.back();
  fs::remove(folder / "model.safetensors");
  writeFile(folder / "config.json", bundle.texts.front());
  writeFile(folder / "model.safetensors.index.json", index);
  writeFile(folder / (index.empty() ? "model.safetensors" : "shard"),
            bundle.tensors);
}

static void test(const Bundle &bundle) {
  const fs::path &folder = getScratchFolder();
  writeCheckpoint(bundle, folder);
  OwningOpRef<ModuleOp> module = getRenewed<Session>().model->clone();
  if (failed(replaceWeights(*module, folder)))
    throw sparse_opt::Error("a tensor does not fit its parameter");
  if (std::optional<SpQRCheckpoint> checkpoint = SpQRCheckpoint::open(folder))
    checkpoint->replaceLayers(*module);
  if (failed(verify(*module)))
    abort();

  for (ParamOp param : module->getOps<ParamOp>()) {
    if (auto encoding = dyn_cast<SpQRAttr>(param.getValue())) {
      sparse_opt::spqr::EncodedMatrix matrix = getMatrix(encoding);
      matrix.decode();
      packStrips(matrix);
      packPanels(matrix, /*rowMultiple=*/64);
    }
  }
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  return Bundle::mutate(data, size, maxSize, seed, kNumTexts);
}

extern "C" int LLVMFuzzerInitialize(int *, char ***) {
  requireValidSeeds(test, kNumTexts);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) try {
  test(Bundle(data, size, kNumTexts));
  return 0;
} catch (const sparse_opt::Error &) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
