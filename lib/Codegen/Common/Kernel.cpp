//===- Kernel.cpp - Outlined kernels and their arguments ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Kernel.h"

#include "sparse-opt/Codegen/Common/Program.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// Kernel
//===----------------------------------------------------------------------===//

std::vector<Kernel> Kernel::collect(ModuleOp module) {
  std::vector<Kernel> kernels;
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(kAttrName))
      kernels.emplace_back(function);
  return kernels;
}

Operation *Kernel::getOp() const {
  return getFunction().front().getTerminator()->getPrevNode();
}

unsigned Kernel::getNumWords() const {
  unsigned count = 1 + getFunction().getNumResults();
  for (Type type : getFunction().getArgumentTypes()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    count += 1 + (tensor ? tensor.getNumDynamicDims() : 0);
  }
  return count;
}

LLVM::LLVMFuncOp Kernel::createLauncher(CodeBuilder &builder) const {
  SmallVector<Type> arguments = {builder.getType<LLVM::LLVMPointerType>()};
  arguments.append(getNumWords(), builder.getI64Type());
  builder.setLoc(getOp()->getLoc());
  builder.setInsertionPoint(function);
  return createVoidFunction(builder, getLauncherName(), arguments,
                            LLVM::Linkage::Internal);
}

LLVM::LLVMFuncOp asp::createVoidFunction(CodeBuilder &builder, StringRef name,
                                         ArrayRef<Type> arguments,
                                         LLVM::Linkage linkage) {
  auto type = LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                          arguments);
  auto function = LLVM::LLVMFuncOp::create(builder, name, type, linkage);
  builder.setInsertionPointToStart(function.addEntryBlock(builder));
  builder.setInsertionPoint(LLVM::ReturnOp::create(builder, ValueRange()));
  return function;
}

//===----------------------------------------------------------------------===//
// Words
//===----------------------------------------------------------------------===//

Value asp::loadCallField(CodeBuilder &builder, Value call, size_t offset,
                         Type type) {
  Pointer field = Pointer(builder, call, builder.getI8Type()) + offset;
  return LLVM::LoadOp::create(builder, type, field.getAddress());
}

Value asp::spillWords(CodeBuilder &builder, ValueRange words) {
  Pointer memory = builder.allocate(builder.getI64Type(), words.size());
  for (auto [index, word] : llvm::enumerate(words))
    (memory + index).store(word);
  return memory.getAddress();
}

Value asp::toWord(CodeBuilder &builder, Value value) {
  Type type = value.getType();
  if (isa<LLVM::LLVMPointerType>(type))
    return LLVM::PtrToIntOp::create(builder, builder.getI64Type(), value);
  if (isa<FloatType>(type))
    value = arith::BitcastOp::create(
        builder, builder.getIntegerType(type.getIntOrFloatBitWidth()), value);
  return builder.wrap(value).cast(builder.getI64Type());
}

static Value scalarFromWord(CodeBuilder &builder, Value word, Type type) {
  if (!isa<FloatType>(type))
    return builder.wrap(word).cast(type);
  Type bits = builder.getIntegerType(type.getIntOrFloatBitWidth());
  return arith::BitcastOp::create(builder, type, builder.wrap(word).cast(bits));
}

//===----------------------------------------------------------------------===//
// KernelArguments
//===----------------------------------------------------------------------===//

Pointer StridedView::at(ArrayRef<unsigned> loops,
                        ArrayRef<Int> coordinates) const {
  Pointer address = data;
  for (auto [loop, coordinate] : llvm::zip_equal(loops, coordinates))
    address = address + coordinate * strides[loop];
  return address;
}

KernelArguments::KernelArguments(CodeBuilder &builder, Kernel kernel,
                                 ValueRange words, unsigned addressSpace)
    : builder(builder), kernel(kernel) {
  auto word = words.begin();
  auto nextPointer = [&](Type elementType) {
    auto type = builder.getType<LLVM::LLVMPointerType>(addressSpace);
    return Pointer(builder, LLVM::IntToPtrOp::create(builder, type, *word++),
                   elementType);
  };
  failedCheck = nextPointer(builder.getI32Type());

  for (Value argument : kernel.getFunction().getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type) {
      scalars[argument] = scalarFromWord(builder, *word++, argument.getType());
      continue;
    }
    Buffer &buffer = buffers[argument];
    buffer.data = nextPointer(type.getElementType());
    for (int64_t size : type.getShape())
      buffer.sizes.push_back(
          ShapedType::isDynamic(size)
              ? builder.wrap(*word++).cast(builder.getIndexType())
              : builder.index(size));
  }

  auto op = cast<DestinationStyleOpInterface>(kernel.getOp());
  for (auto [result, init] :
       llvm::zip_equal(op->getResults(), op.getDpsInits())) {
    Buffer buffer = getBuffer(init);
    buffer.data = nextPointer(buffer.data.getElementType());
    buffers[result] = buffer;
  }
}

Value KernelArguments::getScalar(Value scalar) const {
  if (Operation *constant = scalar.getDefiningOp())
    return builder.clone(*constant)->getResult(0);
  return scalars.at(scalar);
}

SmallVector<Int> KernelArguments::getLoopSizes() const {
  auto op = cast<IndexingMapOpInterface>(kernel.getOp());
  SmallVector<Int> sizes(op.getIndexingMapsArray().front().getNumDims());
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [dim, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop)
        continue;
      // Any operand will do, but one with a static size is best.
      Int &size = sizes[loop.getPosition()];
      if (!Value(size) || !size.getConstant())
        size = getBuffer(operand.get()).sizes[dim];
    }
  }
  return sizes;
}

SmallVector<Int> KernelArguments::getStrides(const Buffer &buffer) const {
  SmallVector<Int> strides(buffer.sizes.size());
  Int stride = builder.index(1);
  for (size_t dim = strides.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride = stride * buffer.sizes[dim];
  }
  return strides;
}

StridedView KernelArguments::getView(OpOperand &operand) const {
  auto op = cast<DestinationStyleOpInterface>(kernel.getOp());
  const Buffer &buffer = getBuffer(
      op.isDpsInit(&operand) ? op.getTiedOpResult(&operand) : operand.get());
  AffineMap map =
      cast<IndexingMapOpInterface>(*op).getMatchingIndexingMap(&operand);

  StridedView view = {buffer.data,
                      SmallVector<Int>(map.getNumDims(), builder.index(0))};
  for (auto [expr, stride] :
       llvm::zip_equal(map.getResults(), getStrides(buffer)))
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      view.strides[loop.getPosition()] = stride;
  return view;
}

void KernelArguments::check(Value condition, StringAttr message) const {
  int32_t code =
      addCheck(kernel.getFunction()->getParentOfType<ModuleOp>(), message);
  builder.when(builder.wrap(condition).equals(0), [&] {
    failedCheck.store(arith::ConstantIntOp::create(builder, code, 32));
  });
}

SmallVector<Int> asp::selectLoops(ArrayRef<Int> values,
                                  ArrayRef<unsigned> loops) {
  return llvm::map_to_vector(loops,
                             [&](unsigned loop) { return values[loop]; });
}
