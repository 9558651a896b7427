//===- GenerateKernels.cpp - GPU functions and their launchers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_GENERATEGPUKERNELSPASS
#include "sparse-opt/Codegen/GPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
namespace abi = sparse_opt::abi;

using Generators = SmallVector<std::unique_ptr<Generator>>;

static constexpr auto kGlobalSpace = unsigned(NVVM::NVVMMemorySpace::Global);
static constexpr auto kSharedSpace = unsigned(NVVM::NVVMMemorySpace::Shared);
/// The limit of a grid's x dimension. Further blocks continue along y.
static constexpr int64_t kMaxGridWidth = std::numeric_limits<int32_t>::max();
/// What every GPU from sm_80 on can give to one block.
static constexpr int64_t kMaxSharedBytes = 99 * 1024;

static FailureOr<Generators> createGenerators(Operation *op) {
  Generators generators;
  if (auto matmul = dyn_cast<MaskedMatmulOp>(op)) {
    auto schedule =
        dyn_cast_if_present<GPUScheduleAttr>(matmul.getScheduleAttr());
    if (!schedule || !getOperandFormat(matmul))
      return op->emitOpError(
          "has no GPU schedule; run --asp-schedule-gpu first");
    for (GPUTileAttr tile : schedule.getTiles())
      generators.push_back(createMatmulGenerator(matmul, tile));
  } else if (auto attention = dyn_cast<AttentionOp>(op)) {
    generators.push_back(createAttentionGenerator(attention));
  } else if (auto norm = dyn_cast<NormOp>(op)) {
    generators.push_back(createNormGenerator(norm));
  } else if (auto scatter = dyn_cast<ScatterAddOp>(op)) {
    generators.push_back(createScatterAddGenerator(scatter));
  } else {
    generators.push_back(createGenericGenerator(cast<linalg::GenericOp>(op)));
  }

  for (const auto &generator : generators)
    if (generator->getSharedBytes() > kMaxSharedBytes)
      return op->emitOpError("needs ")
             << generator->getSharedBytes()
             << " bytes of shared memory, but a block can count on only "
             << kMaxSharedBytes;
  return generators;
}

/// Lets LLVM prove vectors aligned, and move each with one instruction.
static void assumeAlignedBuffers(CodeBuilder &builder, Kernel kernel,
                                 const KernelArguments &arguments) {
  Value always = arith::ConstantIntOp::create(builder, 1, /*width=*/1);
  Value alignment = builder.index(kChunkBytes).cast(builder.getI64Type());
  Values values(ValueRange(kernel.getFunction().getArguments()));
  llvm::append_range(values, kernel.getOp()->getResults());
  for (Value value : values)
    if (isa<TensorType>(value.getType()))
      LLVM::AssumeOp::create(builder, always, LLVM::AssumeAlignTag(),
                             arguments.getBuffer(value).data.getAddress(),
                             alignment);
}

/// Hands a launch of the `index`th GPU function to the runtime.
static void emitLaunch(CodeBuilder &builder, Value call, ValueRange words,
                       int64_t index, const Generator &generator, Int blocks) {
  Pointer launch = builder.allocate(builder.getI8Type(), sizeof(abi::Launch));
  auto set = [&](size_t offset, ValueRange values) {
    Pointer field = (launch + offset).as(builder.getI64Type());
    for (auto [position, value] : llvm::enumerate(values))
      (field + position).store(toWord(builder, value));
  };
  set(offsetof(abi::Launch, kernel), {builder.index(index)});
  set(offsetof(abi::Launch, grid),
      {blocks.min(kMaxGridWidth), blocks.ceilDiv(kMaxGridWidth),
       builder.index(1)});
  set(offsetof(abi::Launch, threadsPerBlock),
      {builder.index(generator.getNumThreads())});
  set(offsetof(abi::Launch, sharedBytes),
      {builder.index(generator.getSharedBytes())});
  set(offsetof(abi::Launch, numArguments), {builder.index(words.size())});
  set(offsetof(abi::Launch, arguments), spillWords(builder, words));

  Type pointer = call.getType();
  Value callee =
      loadCallField(builder, call, offsetof(abi::Call, launch), pointer);
  LLVM::CallOp::create(
      builder,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  {pointer, pointer}),
      ValueRange{callee, call, launch.getAddress()});
}

namespace {
/// The `gpu.module`, whose functions are in the order of their launch indices.
class DeviceModule {
public:
  DeviceModule(ModuleOp host, StringRef chip);

  /// Adds the kernel's GPU functions, and its launcher to the host.
  void add(Kernel kernel, const Generators &generators);

private:
  void emitFunction(Kernel kernel, const Generator &generator);

  CodeBuilder builder;
  gpu::GPUModuleOp module;
  std::optional<SymbolTable> symbols;
  LLVM::GlobalOp sharedMemory;
  int64_t numFunctions = 0;
};
} // namespace

DeviceModule::DeviceModule(ModuleOp host, StringRef chip)
    : builder(host.getLoc(), host.getContext()) {
  // Ordered sparse metadata came with PTX 8.5.
  Attribute target = NVVM::NVVMTargetAttr::get(
      host.getContext(), /*optLevel=*/3, "nvptx64-nvidia-cuda", chip, "+ptx85");
  module = gpu::GPUModuleOp::create(builder, "kernels", ArrayRef(target));
  SymbolTable(host).insert(module);

  // An external array stands for the shared memory that a launch asks for.
  builder.setInsertionPointToStart(module.getBody());
  sharedMemory = LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External, "shared_memory",
      Attribute(),
      /*alignment=*/128, kSharedSpace);
  symbols.emplace(module);
}

void DeviceModule::emitFunction(Kernel kernel, const Generator &generator) {
  builder.setLoc(kernel.getOp()->getLoc());
  builder.clearInsertionPoint();
  LLVM::LLVMFuncOp function = createVoidFunction(
      builder, kernel.getName().str() + generator.getSuffix(),
      SmallVector<Type>(kernel.getNumWords(), builder.getI64Type()),
      LLVM::Linkage::External);
  symbols->insert(function);
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    builder.getDenseI32ArrayAttr(generator.getNumThreads()));

  DeviceBuilder device(builder.getLoc(), builder, generator.getNumThreads(),
                       LLVM::AddressOfOp::create(builder, sharedMemory));
  KernelArguments arguments(device, kernel, function.getArguments(),
                            kGlobalSpace);
  assumeAlignedBuffers(device, kernel, arguments);
  Int block = device.getBlockIndex();
  device.when(block < generator.countBlocks(device, arguments),
              [&] { generator.emitBlock(device, arguments, block); });
}

void DeviceModule::add(Kernel kernel, const Generators &generators) {
  for (const auto &generator : generators)
    emitFunction(kernel, *generator);

  ValueRange parameters = kernel.createLauncher(builder).getArguments();
  Value call = parameters.front();
  ValueRange words = parameters.drop_front();
  KernelArguments arguments(builder, kernel, words);
  for (const auto &generator : generators) {
    scf::IfOp choice;
    if (generator != generators.back()) {
      choice =
          scf::IfOp::create(builder, generator->isPreferred(builder, arguments),
                            /*withElseRegion=*/true);
      builder.setInsertionPointToStart(choice.thenBlock());
    }
    emitLaunch(builder, call, words, numFunctions++, *generator,
               generator->countBlocks(builder, arguments));
    if (choice)
      builder.setInsertionPointToStart(choice.elseBlock());
  }
}

namespace {
struct GenerateGPUKernelsPass
    : asp::impl::GenerateGPUKernelsPassBase<GenerateGPUKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!llvm::is_contained<ArrayRef<StringRef>>(
            {"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_90a"},
            chip.getValue())) {
      emitError(getOperation().getLoc())
          << "cannot generate code for '" << chip
          << "': sparse tensor cores need one of sm_80, sm_86, sm_87, sm_89, "
             "sm_90 and sm_90a";
      return signalPassFailure();
    }

    DeviceModule device(getOperation(), chip);
    for (Kernel kernel : Kernel::collect(getOperation())) {
      FailureOr<Generators> generators = createGenerators(kernel.getOp());
      if (failed(generators))
        return signalPassFailure();
      device.add(kernel, *generators);
    }
  }
};
} // namespace
