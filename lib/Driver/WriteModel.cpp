//===- WriteModel.cpp - Writes a compiled model ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Files.h"
#include "sparse-opt/Codegen/GPU/Assemble.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Runtime/ABI.h"
#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Interface.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <deque>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::DType;
using sparse_opt::Manifest;

void asp::writeFile(const std::filesystem::path &path,
                    function_ref<void(llvm::raw_ostream &)> write) {
  std::error_code error;
  llvm::raw_fd_ostream os(path.native(), error);
  if (!error) {
    write(os);
    os.close();
    error = os.error();
    os.clear_error();
  }
  if (error)
    throw sparse_opt::Error("cannot write ", path, ": ", error.message());
}

void asp::replaceFile(const std::filesystem::path &path,
                      function_ref<void(llvm::raw_ostream &)> write) {
  sparse_opt::AtomicOutput output(path, sparse_opt::AtomicOutput::Kind::File);
  writeFile(output.getPath(), write);
  output.commit();
}

static SmallVector<std::pair<DType, Type>, 0>
getTypeTable(MLIRContext *context) {
  Builder builder(context);
  return {{DType::Bool, builder.getI1Type()},
          {DType::I8, builder.getI8Type()},
          {DType::I16, builder.getI16Type()},
          {DType::I32, builder.getI32Type()},
          {DType::I64, builder.getI64Type()},
          {DType::I64, builder.getIndexType()},
          {DType::U8, builder.getIntegerType(8, /*isSigned=*/false)},
          {DType::U16, builder.getIntegerType(16, /*isSigned=*/false)},
          {DType::U32, builder.getIntegerType(32, /*isSigned=*/false)},
          {DType::U64, builder.getIntegerType(64, /*isSigned=*/false)},
          {DType::F16, builder.getF16Type()},
          {DType::BF16, builder.getBF16Type()},
          {DType::F32, builder.getF32Type()},
          {DType::F64, builder.getF64Type()}};
}

std::optional<DType> asp::getDType(Type type) {
  for (auto [dtype, candidate] : getTypeTable(type.getContext()))
    if (candidate == type)
      return dtype;
  return std::nullopt;
}

Type asp::getElementType(DType dtype, MLIRContext *context) {
  for (auto [candidate, type] : getTypeTable(context))
    if (candidate == dtype)
      return type;
  llvm_unreachable("the table has every dtype");
}

Manifest::Input asp::describeInput(const Port &port,
                                   const Signature &signature) {
  if (port.type.getEncoding())
    return {port.name, DType::U8, {getStorageBytes(port.type)}};
  std::vector<Manifest::Dim> dims;
  const unsigned *symbol = port.symbols.begin();
  for (int64_t size : port.type.getShape()) {
    if (ShapedType::isDynamic(size))
      dims.emplace_back(signature.symbols[*symbol++]);
    else
      dims.emplace_back(size);
  }
  return {port.name, *getDType(port.type.getElementType()), dims};
}

static FailureOr<Manifest::EntryPoint> describe(func::FuncOp function) {
  FailureOr<Signature> signature = getSignature(function);
  if (failed(signature))
    return failure();
  for (const Port &port :
       llvm::concat<Port>(signature->inputs, signature->outputs))
    if (!getDType(port.type.getElementType()))
      return emitError(function.getLoc())
             << "'" << port.name << "' has elements of type "
             << port.type.getElementType()
             << ", which a model cannot take or give";

  Manifest::EntryPoint entryPoint = {signature->name};
  llvm::append_range(entryPoint.symbols, signature->symbols);
  for (const Port &port : signature->inputs)
    entryPoint.inputs.push_back(describeInput(port, *signature));
  for (const Port &port : signature->outputs)
    entryPoint.outputs.push_back({port.name,
                                  *getDType(port.type.getElementType()),
                                  port.type.getRank()});
  return entryPoint;
}

FailureOr<std::vector<Manifest::EntryPoint>>
asp::describeEntryPoints(ModuleOp module) {
  std::vector<Manifest::EntryPoint> entryPoints;
  for (func::FuncOp function : getEntryPoints(module)) {
    FailureOr<Manifest::EntryPoint> entryPoint = describe(function);
    if (failed(entryPoint))
      return failure();
    entryPoints.push_back(std::move(*entryPoint));
  }
  if (entryPoints.empty())
    return emitError(module.getLoc()) << "the model has no public function";
  return entryPoints;
}

sparse_opt::TensorView asp::getView(ParamOp param,
                                    SmallVectorImpl<char> &storage) {
  ArrayRef<char> bytes = getBytes(param.getValue(), storage);
  RankedTensorType type = param.getTensorType();
  std::optional<DType> dtype = getDType(type.getElementType());
  if (!dtype || type.getEncoding())
    return {DType::U8, {std::ssize(bytes)}, bytes.data()};
  return {*dtype, type.getShape(), bytes.data()};
}

LogicalResult
asp::writeDeviceCode(ModuleOp module, Manifest &manifest,
                     const std::filesystem::path &folder,
                     const std::optional<std::filesystem::path> &irFolder) {
  FailureOr<DeviceCode> code =
      assembleDeviceCode(module, std::filesystem::absolute(folder).native());
  if (failed(code))
    return failure();
  manifest.kernels = code->kernels;
  auto printPTX = [&](llvm::raw_ostream &os) { os << code->ptx; };
  writeFile(folder / sparse_opt::kPtxFile, printPTX);
  if (irFolder)
    replaceFile(*irFolder / sparse_opt::kPtxFile, printPTX);
  writeFile(folder / sparse_opt::kCubinFile,
            [&](llvm::raw_ostream &os) { os << code->cubin; });
  return success();
}

LogicalResult asp::writeModel(ModuleOp module, const HostProcessor &processor,
                              Manifest manifest,
                              const std::filesystem::path &folder,
                              bool optimize) {
  llvm::append_range(manifest.cpuFeatures, processor.features);
  for (StringRef message : getChecks(module))
    manifest.checks.emplace_back(message);

  sparse_opt::TensorMap tensors;
  std::vector<sparse_opt::TensorView> parameters;
  std::deque<SmallVector<char>> storage;
  for (ParamOp param : getParameterTable(module)) {
    manifest.parameters.emplace_back(param.getSymName());
    if (param.getIsMutable())
      manifest.state.push_back(manifest.parameters.back());
    tensors[manifest.parameters.back()] =
        parameters.emplace_back(getView(param, storage.emplace_back()));
  }

  auto builder = OpBuilder::atBlockEnd(module.getBody());
  OwningOpRef<LLVM::GlobalOp> interface = LLVM::GlobalOp::create(
      builder, module.getLoc(), builder.getI64Type(), /*isConstant=*/true,
      LLVM::Linkage::External, sparse_opt::kInterfaceSymbol,
      builder.getI64IntegerAttr(
          static_cast<int64_t>(hashInterface(manifest, parameters))));
  if (failed(emitSharedLibrary(module, processor,
                               (folder / sparse_opt::kLibraryFile).native(),
                               optimize)))
    return failure();
  sparse_opt::writeSafetensors(folder / sparse_opt::kWeightsFile, tensors,
                               sparse_opt::abi::kBufferAlignment);
  sparse_opt::writeManifest(folder, manifest);
  return success();
}
