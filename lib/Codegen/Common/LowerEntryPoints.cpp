//===- LowerEntryPoints.cpp - Host code for entry points ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryPlan.h"
#include "sparse-opt/Codegen/Common/Kernel.h"
#include "sparse-opt/Codegen/Common/Passes.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/PackOp.h"
#include "sparse-opt/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_LOWERENTRYPOINTSPASS
#include "sparse-opt/Codegen/Common/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
namespace abi = sparse_opt::abi;

namespace {
/// A condition on sizes, and what to tell the user if it is false.
struct SizeCheck {
  Value condition;
  StringAttr message;
};

/// Emits code for the value of every scalar of an entry point, and the sizes of
/// every tensor, given its symbols.
class SizeEvaluator {
public:
  SizeEvaluator(CodeBuilder &builder, func::FuncOp entryPoint,
                const Signature &signature, Value symbols,
                SymbolTable &symbolTable)
      : b(builder), symbolTable(symbolTable) {
    for (auto [argument, port] :
         llvm::zip_equal(entryPoint.getArguments(), signature.inputs))
      setSizes(argument,
               llvm::map_to_vector(port.symbols, [&](unsigned symbol) {
                 return (Pointer(b, symbols, b.getIndexType()) + symbol).load();
               }));
    for (Operation &op : entryPoint.front().without_terminator())
      evaluate(&op);
  }

  Value getScalar(Value scalar) const { return scalars.lookup(scalar); }
  ArrayRef<Int> getSizes(Value tensor) const { return sizes.at(tensor); }
  ArrayRef<SizeCheck> getChecks() const { return checks; }

  /// The offset of each slot, and then the size of the whole workspace.
  SmallVector<Int> layOutWorkspace(const MemoryPlan &plan) const {
    SmallVector<Int> offsets = {b.index(0)};
    for (ArrayRef<Value> tenants : plan.slots) {
      Int bytes = b.index(0);
      for (Value tensor : tenants)
        bytes = bytes.max(getBytes(tensor));
      offsets.push_back(offsets.back() + bytes.ceilDiv(abi::kBufferAlignment) *
                                             abi::kBufferAlignment);
    }
    return offsets;
  }

private:
  Int getBytes(Value tensor) const {
    auto type = cast<RankedTensorType>(tensor.getType());
    if (type.getEncoding())
      return b.index(getStorageBytes(type));
    return b.product(getSizes(tensor)) * getElementBytes(type.getElementType());
  }

  void setSizes(Value tensor, ValueRange dynamicSizes) {
    auto next = dynamicSizes.begin();
    sizes[tensor] = llvm::map_to_vector(
        cast<ShapedType>(tensor.getType()).getShape(), [&](int64_t size) {
          return ShapedType::isDynamic(size) ? b.wrap(*next++) : b.index(size);
        });
  }

  void copySizes(Value tensor, Value source) {
    SmallVector<Int> copy(getSizes(source));
    sizes[tensor] = copy;
  }

  void requireEqual(Operation *op, Int lhs, Int rhs) {
    std::string message = "the sizes of the inputs do not fit together";
    if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
      message += " at '" + name.getName().str() + "'";
    checks.push_back({lhs.equals(rhs), b.getStringAttr(message)});
  }

  Int evaluate(OpFoldResult size) const {
    if (auto value = dyn_cast<Value>(size))
      return b.wrap(getScalar(value));
    return b.index(*getConstantIntValue(size));
  }

  void evaluate(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case([&](ReadOp read) { setSizes(read, {}); })
        .Case([](AssignOp) {})
        .Case([&](cf::AssertOp check) {
          checks.push_back({getScalar(check.getArg()), check.getMsgAttr()});
        })
        .Case([&](tensor::DimOp dim) {
          scalars.map(
              dim.getResult(),
              Value(getSizes(dim.getSource())[*dim.getConstantIndex()]));
        })
        .Case([&](tensor::EmptyOp empty) {
          sizes[empty] = llvm::map_to_vector(
              empty.getMixedSizes(),
              [&](OpFoldResult size) { return evaluate(size); });
          for (Int size : getSizes(empty))
            requireEqual(op, size.max(0), size);
        })
        .Case([&](tensor::CastOp cast) {
          copySizes(cast, cast.getSource());
          for (auto [size, claimed] :
               llvm::zip_equal(getSizes(cast), cast.getType().getShape()))
            if (ShapedType::isStatic(claimed))
              requireEqual(op, size, b.index(claimed));
        })
        .Case([&](tensor::ExpandShapeOp expand) {
          sizes[expand] = llvm::map_to_vector(
              expand.getMixedOutputShape(),
              [&](OpFoldResult size) { return evaluate(size); });
          requireEqual(op, b.product(getSizes(expand)),
                       b.product(getSizes(expand.getSrc())));
        })
        .Case([&](tensor::CollapseShapeOp collapse) {
          SmallVector<Int> products;
          for (const ReassociationIndices &group :
               collapse.getReassociationIndices())
            products.push_back(
                b.product(getSizes(collapse.getSrc())
                              .slice(group.front(), group.size())));
          sizes[collapse] = products;
        })
        .Case([&](func::CallOp call) { evaluateCall(call); })
        .Default([&](Operation *) { b.clone(*op, scalars); });
  }

  /// Kernels trust their operands to agree in size, so that is checked here.
  void evaluateCall(func::CallOp call) {
    Operation *op =
        Kernel(symbolTable.lookup<func::FuncOp>(call.getCallee())).getOp();
    auto getPassed = [&](Value operand) {
      return call.getOperand(cast<BlockArgument>(operand).getArgNumber());
    };
    for (auto [result, init] :
         llvm::zip_equal(call.getResults(),
                         cast<DestinationStyleOpInterface>(op).getDpsInits()))
      copySizes(result, getPassed(init));
    if (isa<PackOp>(op))
      return;

    DenseMap<unsigned, Int> loopSizes;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isa<TensorType>(operand.get().getType()))
        continue;
      for (auto [expr, size] :
           llvm::zip_equal(getIndexingMap(operand).getResults(),
                           getSizes(getPassed(operand.get()))))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          requireEqual(
              call, size,
              loopSizes.try_emplace(loop.getPosition(), size).first->second);
    }
  }

  static AffineMap getIndexingMap(OpOperand &operand) {
    if (auto op = dyn_cast<IndexingMapOpInterface>(operand.getOwner()))
      return op.getMatchingIndexingMap(&operand);
    // A norm's input comes first, and its other operands end like it.
    Operation *norm = operand.getOwner();
    auto getRank = [](Value value) {
      return cast<ShapedType>(value.getType()).getRank();
    };
    return AffineMap::getMinorIdentityMap(getRank(norm->getOperand(0)),
                                          getRank(operand.get()),
                                          norm->getContext());
  }

  CodeBuilder &b;
  SymbolTable &symbolTable;
  IRMapping scalars;
  DenseMap<Value, SmallVector<Int>> sizes;
  SmallVector<SizeCheck> checks;
};

using ParameterTable = llvm::MapVector<Attribute, unsigned>;

/// Emits the two functions that the runtime calls for one entry point.
class EntryPointLowering {
public:
  EntryPointLowering(func::FuncOp entryPoint, SymbolTable &symbolTable)
      : entryPoint(entryPoint), signature(*getSignature(entryPoint)),
        plan(entryPoint), symbolTable(symbolTable),
        b(entryPoint.getLoc(), entryPoint.getContext()),
        pointerType(b.getType<LLVM::LLVMPointerType>()) {}

  void emitPlanFunction() {
    b.setInsertionPoint(entryPoint);
    auto function = LLVM::LLVMFuncOp::create(
        b, abi::kPlanPrefix + signature.name,
        LLVM::LLVMFunctionType::get(b.getI32Type(),
                                    {pointerType, pointerType}));
    b.setInsertionPointToStart(function.addEntryBlock(b));
    SizeEvaluator evaluator(b, entryPoint, signature, function.getArgument(0),
                            symbolTable);

    SmallVector<Int> sizes = {evaluator.layOutWorkspace(plan).back()};
    for (Value output : entryPoint.front().getTerminator()->getOperands())
      llvm::append_range(sizes, evaluator.getSizes(output));
    Pointer results(b, function.getArgument(1), b.getIndexType());
    for (auto [index, size] : llvm::enumerate(sizes))
      (results + index).store(size);

    // The first check to fail is the cause; later ones may just follow from it.
    Value code = arith::ConstantIntOp::create(b, 0, 32);
    auto checks = llvm::filter_to_vector(
        llvm::reverse(evaluator.getChecks()), [](const SizeCheck &check) {
          return !matchPattern(check.condition, m_One());
        });
    SmallVector<int32_t> failures =
        addChecks(cast<ModuleOp>(symbolTable.getOp()),
                  llvm::map_to_vector(checks, [](const SizeCheck &check) {
                    return check.message;
                  }));
    for (auto [check, failure] : llvm::zip_equal(checks, failures))
      code =
          arith::SelectOp::create(b, check.condition, code,
                                  arith::ConstantIntOp::create(b, failure, 32));
    LLVM::ReturnOp::create(b, code);
  }

  void emitRunFunction(ParameterTable &parameters) {
    LLVM::LLVMFuncOp announcer = emitAnnouncer();
    b.setInsertionPoint(entryPoint);
    call = createVoidFunction(b, abi::kRunPrefix + signature.name, pointerType,
                              LLVM::Linkage::External)
               .getArgument(0);
    SizeEvaluator evaluator(
        b, entryPoint, signature,
        loadCallField(b, call, offsetof(abi::Call, symbols), pointerType),
        symbolTable);

    for (BlockArgument input : entryPoint.getArguments())
      addresses[input] =
          loadTableEntry(offsetof(abi::Call, inputs), input.getArgNumber());
    Int workspace = loadWord(offsetof(abi::Call, workspace));
    for (auto [tenants, offset] :
         llvm::zip(plan.slots, evaluator.layOutWorkspace(plan)))
      for (Value tensor : tenants)
        addresses[tensor] = workspace + offset.cast(b.getI64Type());

    for (auto kernelCall : entryPoint.getOps<func::CallOp>()) {
      Values operands = {call, loadWord(offsetof(abi::Call, failedCheck))};
      for (Value operand : kernelCall.getOperands()) {
        auto type = dyn_cast<RankedTensorType>(operand.getType());
        if (!type) {
          operands.push_back(toWord(b, evaluator.getScalar(operand)));
          continue;
        }
        operands.push_back(getAddress(operand, parameters));
        for (auto [dim, size] : llvm::enumerate(evaluator.getSizes(operand)))
          if (type.isDynamicDim(dim))
            operands.push_back(toWord(b, size));
      }
      for (Value result : kernelCall.getResults())
        operands.push_back(getAddress(result, parameters));

      Kernel kernel(symbolTable.lookup<func::FuncOp>(kernelCall.getCallee()));
      LLVM::CallOp::create(b, announcer,
                           ValueRange{call, getString(getLayerName(kernelCall)),
                                      getString(kernelCall.getCallee())});
      LLVM::CallOp::create(b, TypeRange(), kernel.getLauncherName(), operands);
    }
  }

private:
  /// A product is known by its weight, and any other op by its location.
  static StringRef getLayerName(func::CallOp kernelCall) {
    for (Value operand : kernelCall.getOperands())
      if (auto read = operand.getDefiningOp<ReadOp>())
        if (StringRef name = read.getParam(); name.consume_back(".packed"))
          return name;
    auto location = kernelCall.getLoc()->findInstanceOf<NameLoc>();
    return location ? location.getName().getValue() : "";
  }

  /// A branch for each layer would make lowering the entry point quadratic, as
  /// each splits its block, so the test for a callback has a function of its
  /// own.
  LLVM::LLVMFuncOp emitAnnouncer() {
    b.setInsertionPoint(entryPoint);
    SmallVector<Type> types(3, pointerType);
    LLVM::LLVMFuncOp function = createVoidFunction(
        b, "announce_" + signature.name, types, LLVM::Linkage::Internal);
    Value callback =
        loadCallField(b, function.getArgument(0),
                      offsetof(abi::Call, beginLayer), pointerType);
    b.when(b.wrap(toWord(b, b.index(0))) < b.wrap(toWord(b, callback)), [&] {
      Values operands = {callback};
      llvm::append_range(operands, function.getArguments());
      LLVM::CallOp::create(b, function.getFunctionType(), operands);
    });
    return function;
  }

  Value getString(StringRef text) {
    LLVM::GlobalOp &global = strings[text];
    if (!global) {
      OpBuilder detached(b.getContext());
      global = LLVM::GlobalOp::create(
          detached, b.getLoc(),
          LLVM::LLVMArrayType::get(b.getI8Type(), text.size() + 1),
          /*isConstant=*/true, LLVM::Linkage::Private,
          ("text_" + signature.name + "_" + Twine(strings.size())).str(),
          b.getStringAttr(text.str() + '\0'));
      symbolTable.insert(global);
    }
    return LLVM::AddressOfOp::create(b, global);
  }

  Int loadWord(size_t field) {
    return b.wrap(loadCallField(b, call, field, b.getI64Type()));
  }

  Value loadTableEntry(size_t field, unsigned index) {
    Pointer table(b, loadCallField(b, call, field, pointerType),
                  b.getI64Type());
    return (table + index).load();
  }

  Value getAddress(Value tensor, ParameterTable &parameters) {
    Value storage = getStorage(tensor);
    if (storage.getDefiningOp<tensor::EmptyOp>())
      return toWord(b, b.index(0));
    auto read = storage.getDefiningOp<ReadOp>();
    if (Attribute param =
            read ? read.getParamAttr() : plan.parameters.lookup(storage))
      return loadTableEntry(
          offsetof(abi::Call, parameters),
          parameters.try_emplace(param, parameters.size()).first->second);
    if (plan.outputs.contains(storage))
      return loadTableEntry(offsetof(abi::Call, outputs),
                            plan.outputs.at(storage));
    return addresses.at(storage);
  }

  func::FuncOp entryPoint;
  Signature signature;
  MemoryPlan plan;
  SymbolTable &symbolTable;
  CodeBuilder b;
  Type pointerType;
  Value call;
  DenseMap<Value, Value> addresses;
  llvm::StringMap<LLVM::GlobalOp> strings;
};

struct LowerEntryPointsPass
    : asp::impl::LowerEntryPointsPassBase<LowerEntryPointsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbolTable(module);
    ParameterTable parameters;
    for (func::FuncOp entryPoint : getEntryPoints(module)) {
      EntryPointLowering lowering(entryPoint, symbolTable);
      lowering.emitPlanFunction();
      lowering.emitRunFunction(parameters);
    }
    setParameterTable(module, llvm::to_vector(parameters.keys()));
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      function.erase();
  }
};
} // namespace
