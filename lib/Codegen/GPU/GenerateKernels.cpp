//===- GenerateKernels.cpp - GPU functions and their launchers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "HopperInstructions.h"
#include "MatmulParts.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"
#include "sparse-opt/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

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

static FailureOr<Generators> createGenerators(Operation *op, const Chip &chip) {
  Generators generators;
  if (auto matmul = dyn_cast<MaskedMatmulOp>(op)) {
    auto schedule =
        dyn_cast_if_present<GPUScheduleAttr>(matmul.getScheduleAttr());
    if (!schedule || !getOperandFormat(matmul))
      return op->emitOpError(
          "has no GPU schedule; run --asp-schedule-gpu first");
    for (GPUTileAttr tile : schedule.getTiles()) {
      std::string obstacle = findObstacle(describeProduct(matmul, chip.name),
                                          getFragmentLayout(matmul), tile);
      if (!obstacle.empty())
        return op->emitOpError(obstacle);
      generators.push_back(createMatmulGenerator(matmul, tile, chip));
    }
  } else if (auto attention = dyn_cast<AttentionOp>(op)) {
    generators.push_back(createAttentionGenerator(attention));
  } else if (isa<NormOp, NormAndRoundOp>(op)) {
    generators.push_back(createNormGenerator(op));
  } else if (auto scatter = dyn_cast<ScatterAddOp>(op)) {
    generators.push_back(createScatterAddGenerator(scatter));
  } else if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    generators.push_back(createGenericGenerator(generic));
  } else {
    return op->emitOpError("has no kernel for a GPU");
  }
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

void asp::callRuntime(CodeBuilder &builder, Value call, size_t offset,
                      ValueRange operands) {
  Values all = {loadCallField(builder, call, offset, call.getType()), call};
  llvm::append_range(all, operands);
  auto types = llvm::to_vector(ValueRange(all).drop_front().getTypes());
  LLVM::CallOp::create(
      builder,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(), types),
      all);
}

/// Hands a launch of the `index`th GPU function to the runtime.
static void emitLaunch(CodeBuilder &builder, Value call, ValueRange words,
                       int64_t index, const Generator &generator, Int blocks,
                       ValueRange extras) {
  Pointer launch = builder.allocate(builder.getI8Type(), sizeof(abi::Launch));
  auto set = [&](size_t offset, ValueRange values) {
    Pointer field = (launch + offset).as(builder.getI64Type());
    for (auto [position, value] : llvm::enumerate(values))
      (field + position).store(toWord(builder, value));
  };
  set(offsetof(abi::Launch, kernel), {builder.index(index)});
  int64_t width = llvm::alignDown(kMaxGridWidth, generator.getClusterBlocks());
  set(offsetof(abi::Launch, grid),
      {blocks.min(width), blocks.ceilDiv(width), builder.index(1)});
  set(offsetof(abi::Launch, threadsPerBlock),
      {builder.index(generator.getNumThreads())});
  set(offsetof(abi::Launch, sharedBytes),
      {builder.index(generator.getSharedBytes())});
  set(offsetof(abi::Launch, numArguments),
      {builder.index(words.size() +
                     generator.getExtraParameters(builder).size())});
  Values arguments(words);
  llvm::append_range(arguments, extras);
  set(offsetof(abi::Launch, arguments), spillWords(builder, arguments));
  callRuntime(builder, call, offsetof(abi::Call, launch), launch.getAddress());
}

/// Whether the error of a quick division would vanish among those of `op`.
static bool isApproximate(Operation *op) {
  auto matmul = dyn_cast<MaskedMatmulOp>(op);
  return matmul &&
         isa<Float16Type, BFloat16Type>(matmul.getType().getElementType()) &&
         llvm::any_of(matmul.getEpilogue().getOps(), [](Operation &each) {
           return isa<math::ErfOp, math::ExpOp, math::TanhOp>(each);
         });
}

/// Creates a kernel with no body, and points `builder` at it.
static LLVM::LLVMFuncOp createFunction(CodeBuilder &builder, Kernel kernel,
                                       const Generator &generator) {
  SmallVector<Type> types(kernel.getNumWords(), builder.getI64Type());
  types.append(generator.getExtraParameters(builder));
  auto array = dyn_cast<LLVM::LLVMArrayType>(types.back());
  if (array)
    types.back() = builder.getType<LLVM::LLVMPointerType>();
  LLVM::LLVMFuncOp function = createVoidFunction(
      builder, kernel.getName().str() + generator.getSuffix(), types,
      LLVM::Linkage::External);

  using LLVM::LLVMDialect, NVVM::NVVMDialect;
  if (array)
    function.setArgAttrs(
        types.size() - 1,
        {builder.getNamedAttr(LLVMDialect::getByValAttrName(),
                              TypeAttr::get(array)),
         builder.getNamedAttr(
             LLVMDialect::getAlignAttrName(),
             builder.getI64IntegerAttr(alignof(abi::TensorMap))),
         builder.getNamedAttr(NVVMDialect::getGridConstantAttrName(),
                              builder.getUnitAttr())});
  function->setAttr(NVVMDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  function->setAttr(NVVMDialect::getMaxntidAttrName(),
                    builder.getDenseI32ArrayAttr(generator.getNumThreads()));
  if (isApproximate(kernel.getOp()))
    function->setAttr(kApproximateAttrName, builder.getUnitAttr());
  // A few uniform branches cost less than a load from a table.
  function.setPassthroughAttr(builder.getArrayAttr(
      builder.getStrArrayAttr({"no-jump-tables", "true"})));
  if (int32_t blocks = generator.getResidentBlocks())
    function->setAttr(NVVMDialect::getMinctasmAttrName(),
                      builder.getI32IntegerAttr(blocks));
  if (int32_t blocks = generator.getClusterBlocks(); blocks > 1)
    function->setAttr(NVVMDialect::getClusterDimAttrName(),
                      builder.getDenseI32ArrayAttr({blocks, 1, 1}));
  return function;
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
      Attribute(), hopper::kBoxAlignment, kSharedSpace);
  symbols.emplace(module);
}

void DeviceModule::emitFunction(Kernel kernel, const Generator &generator) {
  builder.setLoc(kernel.getOp()->getLoc());
  builder.clearInsertionPoint();
  LLVM::LLVMFuncOp function = createFunction(builder, kernel, generator);
  symbols->insert(function);

  ValueRange parameters = function.getArguments();
  DeviceBuilder device(builder.getLoc(), builder, generator.getNumThreads(),
                       LLVM::AddressOfOp::create(builder, sharedMemory),
                       parameters.drop_front(kernel.getNumWords()));
  KernelArguments arguments(device, kernel, parameters, kGlobalSpace);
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
    generator->emitLaunches(
        {builder, arguments, call, [&](Int blocks, ValueRange extras) {
           emitLaunch(builder, call, words, numFunctions, *generator, blocks,
                      extras);
         }});
    ++numFunctions;
    if (choice)
      builder.setInsertionPointToStart(choice.elseBlock());
  }
}

namespace {
struct GenerateGPUKernelsPass
    : asp::impl::GenerateGPUKernelsPassBase<GenerateGPUKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target =
        Chip::find(chip, [&] { return emitError(getOperation().getLoc()); });
    if (!target)
      return signalPassFailure();

    DeviceModule device(getOperation(), chip);
    for (Kernel kernel : Kernel::collect(getOperation())) {
      FailureOr<Generators> generators =
          createGenerators(kernel.getOp(), *target);
      if (failed(generators))
        return signalPassFailure();
      device.add(kernel, *generators);
    }
  }
};
} // namespace
