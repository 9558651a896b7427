//===- Blocks.cpp - Runs a model one block at a time ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Blocks.h"

#include "../Files.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Transforms/RegionUtils.h"

#include <deque>

using namespace mlir;
using namespace mlir::asp;

static std::string getPortName(StringRef kind, size_t position) {
  return ("asp." + kind + Twine(position)).str();
}

/// The operands of `op`, and what its regions capture.
static SetVector<Value> getSources(Operation *op) {
  SetVector<Value> sources(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), sources);
  return sources;
}

/// Whether a block can take and give a value of this type.
static bool isPort(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() &&
         !tensor.getElementType().isIndex() &&
         getDType(tensor.getElementType());
}

namespace mlir::asp {
/// Cuts a function into blocks, and builds a module with one of each kind.
class BlockPlanner {
public:
  BlockPlanner(func::FuncOp function,
               SmallVectorImpl<BlockProgram::Step> &steps)
      : function(function), signature(*getSignature(function)), steps(steps),
        module(ModuleOp::create(function.getLoc())) {
    for (Operation &op : function.front())
      if (isa<MaskedMatmulOp, AttentionOp>(op) ||
          llvm::any_of(getSources(&op),
                       [&](Value source) { return costly.contains(source); }))
        for (Value result : op.getResults())
          if (isa<TensorType>(result.getType()))
            costly.insert(result);
  }

  void addBlock(ArrayRef<Value> wanted);
  OwningOpRef<ModuleOp> build();

private:
  struct Slice {
    SmallVector<Operation *> ops;
    SmallVector<BlockArgument> arguments;
    SmallVector<Value> reads;
  };

  void keep(Value tensor);
  func::FuncOp buildFunction(const Slice &slice,
                             const BlockProgram::Step &step);

  func::FuncOp function;
  Signature signature;
  SmallVectorImpl<BlockProgram::Step> &steps;
  OwningOpRef<ModuleOp> module;
  SymbolTableCollection symbols;
  SmallVector<Slice, 0> slices;
  /// What comes after a product is kept; the rest is computed where needed.
  DenseSet<Value> costly;
  /// The block that computes each tensor that could be kept.
  DenseMap<Value, size_t> producers;
  /// The last block that needs each tensor that is.
  llvm::MapVector<Value, size_t> lastUses;
};
} // namespace mlir::asp

void BlockPlanner::keep(Value tensor) {
  if (!lastUses.contains(tensor))
    steps[producers.at(tensor)].outputs.push_back(tensor);
  lastUses[tensor] = steps.size() - 1;
}

void BlockPlanner::addBlock(ArrayRef<Value> wanted) {
  BlockProgram::Step &step = steps.emplace_back();
  Slice &slice = slices.emplace_back();
  SetVector<Operation *> ops;
  SetVector<Value> needed;
  auto addOp = [&](Operation *op) {
    if (ops.insert(op))
      needed.insert_range(getSources(op));
  };
  // The first block checks the samples as the model would.
  if (steps.size() == 1) {
    needed.insert_range(function.getArguments());
    for (Operation &op : function.front()) {
      if (isa<MaskedMatmulOp, AttentionOp>(op))
        break;
      if (isa<cf::AssertOp>(op))
        addOp(&op);
    }
  }
  for (Value tensor : wanted)
    if (tensor.getDefiningOp() && !producers.contains(tensor))
      needed.insert(tensor);

  // The list grows as it is walked.
  size_t next = 0;
  while (next < needed.size()) {
    Value value = needed[next++];
    auto read = value.getDefiningOp<ReadOp>();
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      slice.arguments.push_back(argument);
      step.modelInputs.push_back(
          signature.inputs[argument.getArgNumber()].name);
    } else if (producers.contains(value)) {
      step.inputs.push_back(value);
      keep(value);
    } else if (read && isPort(value.getType()) &&
               isa<FloatType>(getElementTypeOrSelf(value))) {
      slice.reads.push_back(value);
      step.params.push_back(
          symbols.lookupNearestSymbolFrom<ParamOp>(read, read.getParamAttr()));
    } else {
      addOp(value.getDefiningOp());
    }
  }

  slice.ops = llvm::to_vector(ops);
  llvm::sort(slice.ops, std::mem_fn(&Operation::isBeforeInBlock));
  for (Operation *op : slice.ops)
    for (Value result : op->getResults())
      if (costly.contains(result) && isPort(result.getType()))
        producers.try_emplace(result, steps.size() - 1);
  for (Value tensor : wanted)
    if (tensor.getDefiningOp()) {
      producers.try_emplace(tensor, steps.size() - 1);
      keep(tensor);
    }
}

func::FuncOp BlockPlanner::buildFunction(const Slice &slice,
                                         const BlockProgram::Step &step) {
  auto arguments = llvm::to_vector_of<Value>(slice.arguments);
  llvm::append_range(arguments, slice.reads);
  llvm::append_range(arguments, step.inputs);
  OpBuilder builder(function.getContext());
  auto block = func::FuncOp::create(
      builder, function.getLoc(), "block",
      builder.getFunctionType(ValueRange(arguments).getTypes(),
                              ValueRange(step.outputs).getTypes()));
  builder.setInsertionPointToStart(block.addEntryBlock());
  StringRef nameAttr = ASPDialect::NameAttrHelper::getNameStr();
  size_t position = 0;
  auto nameNext = [&](const std::string &name) {
    block.setArgAttr(position++, nameAttr, builder.getStringAttr(name));
  };
  for (auto [argument, name] :
       llvm::zip_equal(slice.arguments, step.modelInputs)) {
    block.setArgAttrs(position,
                      function.getArgAttrDict(argument.getArgNumber()));
    nameNext(name);
  }
  for (size_t i : llvm::seq(step.params.size()))
    nameNext(getPortName("param", i));
  for (size_t i : llvm::seq(step.inputs.size()))
    nameNext(getPortName("input", i));
  for (size_t i : llvm::seq(step.outputs.size()))
    block.setResultAttr(i, nameAttr,
                        builder.getStringAttr(getPortName("output", i)));

  IRMapping mapping;
  mapping.map(arguments, block.getArguments());
  for (Operation *op : slice.ops)
    builder.clone(*op, mapping);
  func::ReturnOp::create(builder, function.getLoc(),
                         llvm::map_to_vector(step.outputs, [&](Value output) {
                           return mapping.lookup(output);
                         }));
  // Only a frozen weight can be packed for its pattern.
  block.walk([](MaskedMatmulOp op) {
    op.setPatternAttr(PatternAttr::getDense(op.getContext()));
    op.removeGroupDimAttr();
  });
  return block;
}

OwningOpRef<ModuleOp> BlockPlanner::build() {
  for (auto [tensor, last] : lastUses)
    steps[last].dying.push_back(tensor);

  // Blocks that print alike are alike.
  llvm::StringMap<std::string> entryPoints;
  SymbolTable table(*module);
  for (auto [slice, step] : llvm::zip_equal(slices, steps)) {
    if (slice.ops.empty() && step.outputs.empty())
      continue;
    OwningOpRef<func::FuncOp> block = buildFunction(slice, step);
    std::string text;
    llvm::raw_string_ostream os(text);
    block->print(os, OpPrintingFlags().useLocalScope().printGenericOpForm());
    std::string &name = entryPoints[text];
    if (name.empty()) {
      block->walk([&](ReadOp read) {
        if (!table.lookup(read.getParam()))
          table.insert(
              symbols.lookupNearestSymbolFrom(function, read.getParamAttr())
                  ->clone());
      });
      name = table.insert(block.release()).str();
    }
    step.entryPoint = name;
  }
  return std::move(module);
}

FailureOr<std::unique_ptr<BlockProgram>>
BlockProgram::compile(func::FuncOp function,
                      ArrayRef<SmallVector<Value>> wanted) {
  auto program = std::make_unique<BlockProgram>();
  BlockPlanner planner(function, program->steps);
  for (ArrayRef<Value> tensors : wanted)
    planner.addBlock(tensors);
  OwningOpRef<ModuleOp> module = planner.build();
  if (module->getBody()->empty())
    return program;
  FailureOr<sparse_opt::Model> model = compileForHost(*module);
  if (failed(model))
    return failure();
  program->context.emplace(*model);
  return program;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

void StoredTensor::write(size_t batch, const sparse_opt::TensorView &tensor) {
  sparse_opt::writeSafetensors(folder.getPath() / std::to_string(batch),
                               {{"tensor", tensor}});
}

OwnedTensor StoredTensor::read(size_t batch) const {
  auto file = std::make_shared<sparse_opt::SafetensorsFile>(
      folder.getPath() / std::to_string(batch));
  return {file->getTensors().at("tensor"), file};
}

void BlockStream::advance(const ParamValues &replacements) {
  if (next > 0)
    for (Value tensor : program->steps[next - 1].dying)
      stored.erase(tensor);
  const BlockProgram::Step &step = program->steps[next++];
  if (step.entryPoint.empty())
    return;

  sparse_opt::TensorMap arguments;
  std::deque<SmallVector<char>> storage;
  for (auto [index, each] : llvm::enumerate(step.params)) {
    ParamOp param = each;
    RankedTensorType type = param.getTensorType();
    arguments[getPortName("param", index)] = {
        *getDType(type.getElementType()), type.getShape(),
        getBytes(replacements.lookup_or(param, param.getValue()),
                 storage.emplace_back())
            .data()};
  }
  for (Value output : step.outputs)
    stored[output] = std::make_shared<StoredTensor>();

  for (size_t batch : llvm::seq(samples->getNumBatches())) {
    std::vector<OwnedTensor> inputs;
    for (auto [index, input] : llvm::enumerate(step.inputs))
      arguments[getPortName("input", index)] =
          inputs.emplace_back(read(input, batch)).view;
    samples->run(*program->context, batch, step.modelInputs, program->results,
                 arguments, step.entryPoint);
    for (auto [index, output] : llvm::enumerate(step.outputs))
      stored[output]->write(batch, program->results.getTensors().at(
                                       getPortName("output", index)));
  }
}

void BlockStream::finish(const ParamValues &replacements) {
  while (next < program->getNumBlocks())
    advance(replacements);
}

OwnedTensor BlockStream::read(Value tensor, size_t batch) const {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return samples->read(batch,
                         samples->getInputNames()[argument.getArgNumber()]);
  return stored.at(tensor)->read(batch);
}
