//===- Assemble.cpp - From device IR to machine code ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/GPU/Assemble.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Target/LLVM/NVVM/Utils.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::asp;
namespace sys = llvm::sys;

/// The oldest chip that has every instruction of `module`. Whichever chip the
/// machine code is for, the PTX also serves any other from there on, unless
/// that is sm_90a.
static StringRef getPTXChip(gpu::GPUModuleOp module) {
  StringRef chip = "sm_80";
  module.walk([&](Operation *op) {
    if (isa<NVVM::WgmmaFenceAlignedOp>(op))
      chip = "sm_90a";
    else if (isa<NVVM::ClusterWaitOp>(op))
      chip = std::max<StringRef>(chip, "sm_90");
    else if (auto call = dyn_cast<LLVM::CallIntrinsicOp>(op);
             call && call.getIntrin().contains("e4m3"))
      chip = std::max<StringRef>(chip, "sm_89");
  });
  return chip;
}

namespace {
/// Optimises a `gpu.module` and prints it as PTX. Unlike upstream's serialiser
/// for NVVM, it looks for no CUDA toolkit.
class PTXWriter : public LLVM::ModuleToObject {
public:
  PTXWriter(gpu::GPUModuleOp module, NVVM::NVVMTargetAttr target)
      : ModuleToObject(*module, target.getTriple(), getPTXChip(module),
                       target.getFeatures(), target.getO()) {}

private:
  FailureOr<SmallVector<char, 0>> moduleToObject(llvm::Module &code) override {
    auto ptx = translateModuleToISA(code, **getOrCreateTargetMachine(),
                                    [&] { return getOperation().emitError(); });
    if (failed(ptx))
      return failure();
    return SmallVector<char, 0>(ptx->begin(), ptx->end());
  }
};
} // namespace

/// LLVM would abort on a function that needs a maths library.
static LogicalResult checkMath(gpu::GPUModuleOp module) {
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    if (!isa<math::MathDialect>(op->getDialect()) &&
        !isa<LLVM::ACosOp, LLVM::ASinOp, LLVM::ATanOp, LLVM::ATan2Op,
             LLVM::CosOp, LLVM::CoshOp, LLVM::ExpOp, LLVM::Exp2Op, LLVM::LogOp,
             LLVM::Log2Op, LLVM::Log10Op, LLVM::PowOp, LLVM::PowIOp,
             LLVM::SinOp, LLVM::SincosOp, LLVM::SinhOp, LLVM::TanOp,
             LLVM::TanhOp>(op))
      return success();
    return emitError(op->getLoc())
           << "a GPU kernel cannot compute '"
           << op->getName().getStringRef().rsplit('.').second << "' in "
           << getElementTypeOrSelf(op->getOperand(0));
  });
  return failure(result.wasInterrupted());
}

static llvm::ErrorOr<std::string> findPtxas() {
  std::string program = sys::fs::getMainExecutable(
      "", reinterpret_cast<void *>(&assembleDeviceCode));
  if (auto path =
          sys::findProgramByName("ptxas", {sys::path::parent_path(program)}))
    return path;
  if (auto path = sys::findProgramByName("ptxas"))
    return path;
  std::optional<std::string> home = sys::Process::GetEnv("CUDA_HOME");
  std::string toolkit = home ? *home + "/bin" : "";
  return sys::findProgramByName("ptxas", {toolkit, "/usr/local/cuda/bin"});
}

static std::string readFile(const Twine &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

static FailureOr<std::string> runPtxas(Location loc, StringRef ptxas,
                                       StringRef chip, StringRef ptx,
                                       StringRef scratchFolder) {
  SmallString<128> prefix = scratchFolder, folder;
  sys::path::append(prefix, "sparse-opt");
  if (std::error_code error = sys::fs::createUniqueDirectory(prefix, folder))
    return emitError(loc) << "cannot create a temporary folder: "
                          << error.message();
  llvm::scope_exit cleanup([&] { (void)sys::fs::remove_directories(folder); });
  std::string input = (folder + "/kernels.ptx").str(),
              output = (folder + "/kernels.cubin").str(),
              log = (folder + "/log").str();

  if (llvm::Error error = llvm::writeToOutput(input, [&](raw_ostream &stream) {
        stream << ptx;
        return llvm::Error::success();
      }))
    return emitError(loc, llvm::toString(std::move(error)));

  std::string message;
  int status = sys::ExecuteAndWait(
      ptxas,
      {ptxas, "--gpu-name", chip, "--warn-on-spills", input, "-o", output},
      /*Env=*/std::nullopt, {StringRef(), StringRef(log), StringRef(log)},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &message);
  std::string cubin = readFile(output);
  if (status != 0 || cubin.empty())
    return emitError(loc) << "'" << ptxas << "' failed: "
                          << StringRef(message + readFile(log)).trim();
  // Such as spilled registers, which cost only speed.
  if (std::string advice = readFile(log); !advice.empty())
    emitRemark(loc, StringRef(advice).trim());
  return cubin;
}

FailureOr<DeviceCode> asp::assembleDeviceCode(ModuleOp module,
                                              StringRef scratchFolder) {
  Location loc = module.getLoc();
  auto devices = module.getOps<gpu::GPUModuleOp>();
  if (!llvm::hasSingleElement(devices) || !(*devices.begin()).getTargets())
    return emitError(loc, "expected the 'gpu.module' of --asp-lower-to-gpu");
  gpu::GPUModuleOp device = *devices.begin();
  auto target = cast<NVVM::NVVMTargetAttr>(device.getTargetsAttr()[0]);
  if (failed(checkMath(device)))
    return failure();

  llvm::ErrorOr<std::string> ptxas = findPtxas();
  if (!ptxas)
    return emitError(loc, "cannot find 'ptxas', which a GPU target needs: put "
                          "it on the PATH, or set CUDA_HOME");

  NVVM::SerializeGPUModuleBase::init();
  registerGPUDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  registerNVVMDialectTranslation(*module.getContext());
  std::optional<SmallVector<char, 0>> ptx = PTXWriter(device, target).run();
  if (!ptx)
    return failure();

  DeviceCode code;
  for (auto function : device.getOps<LLVM::LLVMFuncOp>())
    if (function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()))
      code.kernels.push_back(function.getName().str());
  code.ptx.assign(ptx->begin(), ptx->end());
  FailureOr<std::string> cubin =
      runPtxas(loc, *ptxas, target.getChip(), code.ptx, scratchFolder);
  if (failed(cubin))
    return failure();
  code.cubin = std::move(*cubin);
  return code;
}
