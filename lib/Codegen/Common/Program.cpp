//===- Program.cpp - What a compiled module offers and needs --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Program.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

static constexpr StringLiteral kParametersAttr = "asp.parameters";
static constexpr StringLiteral kChecksAttr = "asp.checks";
static constexpr StringLiteral kUnsignedAttr = "asp.unsigned";

SmallVector<func::FuncOp> asp::getEntryPoints(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function.isPublic() && !function.isExternal();
      });
}

static LogicalResult describePorts(func::FuncOp function, ArrayRef<Type> types,
                                   ArrayAttr attributes, StringRef kind,
                                   SmallVectorImpl<Port> &ports) {
  llvm::StringSet<> names;
  for (auto [index, type] : llvm::enumerate(types)) {
    auto dictionary = attributes ? cast<DictionaryAttr>(attributes[index])
                                 : DictionaryAttr::get(function.getContext());
    Port &port = ports.emplace_back();
    auto name =
        dictionary.getAs<StringAttr>(ASPDialect::NameAttrHelper::getNameStr());
    port.name = name ? name.str() : llvm::formatv("{0}{1}", kind, index).str();
    if (!names.insert(port.name).second)
      return emitError(function.getLoc())
             << "two " << kind << "s are named '" << port.name << "'";

    port.type = dyn_cast<RankedTensorType>(type);
    // A packed weight may be an input, so that no value is needed to compile.
    bool isPackedInput = port.type && kind == "input" &&
                         port.type.hasStaticShape() &&
                         isa_and_present<PackedAttr>(port.type.getEncoding());
    if (!port.type || (port.type.getEncoding() && !isPackedInput) ||
        !port.type.getElementType().isIntOrFloat())
      return emitError(function.getLoc())
             << kind << " '" << port.name
             << "' must be a ranked tensor of integers or floats, but is "
             << type;
    if (dictionary.contains(kUnsignedAttr) &&
        port.type.getElementType().isInteger())
      port.type = port.type.clone(IntegerType::get(
          type.getContext(), port.type.getElementTypeBitWidth(),
          IntegerType::Unsigned));
  }
  return success();
}

FailureOr<Signature> asp::getSignature(func::FuncOp entryPoint) {
  Signature signature;
  signature.name = entryPoint.getSymName();
  if (failed(describePorts(entryPoint, entryPoint.getArgumentTypes(),
                           entryPoint.getArgAttrsAttr(), "input",
                           signature.inputs)) ||
      failed(describePorts(entryPoint, entryPoint.getResultTypes(),
                           entryPoint.getResAttrsAttr(), "output",
                           signature.outputs)))
    return failure();

  for (auto [index, input] : llvm::enumerate(signature.inputs)) {
    auto names = entryPoint.getArgAttrOfType<ArrayAttr>(
        index, ASPDialect::DimsAttrHelper::getNameStr());
    if (names && (names.size() != input.type.getNumDynamicDims() ||
                  !llvm::all_of(names, llvm::IsaPred<StringAttr>)))
      return emitError(entryPoint.getLoc())
             << "'asp.dims' of input '" << input.name << "' must name its "
             << input.type.getNumDynamicDims() << " dynamic dimensions";

    for (int64_t dim : llvm::seq(input.type.getRank())) {
      if (!input.type.isDynamicDim(dim))
        continue;
      std::string name =
          names ? cast<StringAttr>(names[input.symbols.size()]).str()
                : llvm::formatv("{0}[{1}]", input.name, dim).str();
      unsigned symbol =
          llvm::find(signature.symbols, name) - signature.symbols.begin();
      if (symbol == signature.symbols.size())
        signature.symbols.push_back(name);
      input.symbols.push_back(symbol);
    }
  }
  return signature;
}

static ArrayRef<Attribute> getList(ModuleOp module, StringRef name) {
  auto list = module->getAttrOfType<ArrayAttr>(name);
  return list ? list.getValue() : ArrayRef<Attribute>();
}

SmallVector<ParamOp> asp::getParameterTable(ModuleOp module) {
  SymbolTable symbols(module);
  return llvm::map_to_vector(
      getList(module, kParametersAttr), [&](Attribute name) {
        return symbols.lookup<ParamOp>(cast<FlatSymbolRefAttr>(name).getAttr());
      });
}

void asp::setParameterTable(ModuleOp module, ArrayRef<Attribute> symbols) {
  module->setAttr(kParametersAttr,
                  ArrayAttr::get(module.getContext(), symbols));
}

SmallVector<StringRef> asp::getChecks(ModuleOp module) {
  return llvm::map_to_vector(
      getList(module, kChecksAttr),
      [](Attribute message) { return cast<StringAttr>(message).getValue(); });
}

SmallVector<int32_t> asp::addChecks(ModuleOp module,
                                    ArrayRef<StringAttr> messages) {
  llvm::MapVector<Attribute, int32_t> table;
  auto getCode = [&](Attribute message) {
    return table.try_emplace(message, table.size() + 1).first->second;
  };
  llvm::for_each(getList(module, kChecksAttr), getCode);
  SmallVector<int32_t> codes = llvm::map_to_vector(messages, getCode);
  if (!messages.empty())
    module->setAttr(kChecksAttr, ArrayAttr::get(module.getContext(),
                                                llvm::to_vector(table.keys())));
  return codes;
}

int32_t asp::addCheck(ModuleOp module, StringAttr message) {
  return addChecks(module, message).front();
}
