//===- ModelFile.cpp - ONNX files and their tensors -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFile.h"
#include "Limits.h"
#include "ScalarBuilder.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Limits.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <bit>
#include <fstream>
#include <google/protobuf/io/zero_copy_stream_impl.h>

using namespace mlir;
using namespace mlir::asp;
using onnx::TensorProto;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static_assert(std::endian::native == std::endian::little,
              "ONNX's little-endian tensors are used in place");

//===----------------------------------------------------------------------===//
// Models
//===----------------------------------------------------------------------===//

/// Protobuf does not say why it fails.
static bool parsesWithDeeperNesting(std::istream &stream,
                                    onnx::ModelProto &model) {
  stream.clear();
  google::protobuf::io::IstreamInputStream bytes(&stream.seekg(0));
  google::protobuf::io::CodedInputStream input(&bytes);
  input.SetRecursionLimit(4096);
  return model.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
}

LogicalResult asp::readModel(StringRef path, onnx::ModelProto &model,
                             MLIRContext *context) {
  auto emitError = [&] {
    return mlir::emitError(UnknownLoc::get(context))
           << "cannot read '" << path << "': ";
  };
  fs::file_status status;
  if (std::error_code error = fs::status(path, status))
    return emitError() << error.message();
  if (!fs::is_regular_file(status))
    return emitError() << "it is not a file";
  if (status.getSize() == 0)
    return emitError() << "the file is empty";
  if (status.getSize() > INT32_MAX)
    return emitError() << "it is above protobuf's limit of 2 GiB; keep the "
                          "weights in external data";

  // Streaming keeps the file and the parsed weights from both being resident.
  std::ifstream stream(path.str(), std::ios::binary);
  if (!stream)
    return emitError() << llvm::errnoAsErrorCode().message();
  if (!model.ParseFromIstream(&stream))
    return emitError() << (parsesWithDeeperNesting(stream, model)
                               ? "its messages nest deeper than protobuf's "
                                 "limit of 100 levels"
                               : "the file is damaged, or is not an ONNX "
                                 "model");
  if (!model.has_graph())
    return emitError() << "the file holds no ONNX graph";
  return success();
}

void asp::walkGraphs(onnx::GraphProto &graph,
                     function_ref<void(onnx::GraphProto &)> visit) {
  visit(graph);
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (attribute.has_g())
        walkGraphs(*attribute.mutable_g(), visit);
      for (onnx::GraphProto &nested : *attribute.mutable_graphs())
        walkGraphs(nested, visit);
    }
  }
}

TensorProto *asp::normalizeConstant(onnx::NodeProto &node) {
  if (node.attribute_size() != 1)
    return nullptr;
  onnx::AttributeProto &attribute = *node.mutable_attribute(0);
  StringRef name = attribute.name();
  if (name == "value")
    return attribute.has_t() ? attribute.mutable_t() : nullptr;

  TensorProto tensor;
  tensor.set_data_type(name.starts_with("value_int") ? TensorProto::INT64
                                                     : TensorProto::FLOAT);
  if (name == "value_int") {
    tensor.add_int64_data(attribute.i());
  } else if (name == "value_float") {
    tensor.add_float_data(attribute.f());
  } else if (name == "value_ints") {
    tensor.add_dims(attribute.ints_size());
    *tensor.mutable_int64_data() = attribute.ints();
  } else if (name == "value_floats") {
    tensor.add_dims(attribute.floats_size());
    *tensor.mutable_float_data() = attribute.floats();
  } else {
    return nullptr;
  }
  attribute.Clear();
  attribute.set_name("value");
  attribute.set_type(onnx::AttributeProto::TENSOR);
  *attribute.mutable_t() = std::move(tensor);
  return attribute.mutable_t();
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

/// Data types that are younger than the protobuf classes may be.
enum : uint8_t {
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kUInt4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUInt2,
  kInt2
};

/// How many elements of a data type the file holds in each byte, or else one.
static int getElementsPerByte(int dataType) {
  if (llvm::is_contained({kUInt2, kInt2}, dataType))
    return 4;
  return llvm::is_contained({kUInt4, kInt4, kFloat4E2M1}, dataType) ? 2 : 1;
}

static SmallVector<std::pair<int, Type>> getTypeTable(MLIRContext *context) {
  Builder b(context);
  return {{TensorProto::BOOL, b.getI1Type()},
          {TensorProto::INT8, b.getI8Type()},
          {TensorProto::INT16, b.getI16Type()},
          {TensorProto::INT32, b.getI32Type()},
          {TensorProto::INT64, b.getI64Type()},
          {TensorProto::UINT8, b.getIntegerType(8, /*isSigned=*/false)},
          {TensorProto::UINT16, b.getIntegerType(16, /*isSigned=*/false)},
          {TensorProto::UINT32, b.getIntegerType(32, /*isSigned=*/false)},
          {TensorProto::UINT64, b.getIntegerType(64, /*isSigned=*/false)},
          {TensorProto::FLOAT16, b.getF16Type()},
          {TensorProto::BFLOAT16, b.getBF16Type()},
          {TensorProto::FLOAT, b.getF32Type()},
          {TensorProto::DOUBLE, b.getF64Type()},
          {kFloat8E4M3FN, b.getType<Float8E4M3FNType>()},
          {kFloat8E4M3FNUZ, b.getType<Float8E4M3FNUZType>()},
          {kFloat8E5M2, b.getType<Float8E5M2Type>()},
          {kFloat8E5M2FNUZ, b.getType<Float8E5M2FNUZType>()},
          {kFloat8E8M0, b.getType<Float8E8M0FNUType>()},
          {kFloat4E2M1, b.getType<Float4E2M1FNType>()},
          {kUInt2, b.getIntegerType(2, /*isSigned=*/false)},
          {kInt2, b.getI2Type()},
          {kUInt4, b.getIntegerType(4, /*isSigned=*/false)},
          {kInt4, b.getI4Type()}};
}

int asp::exportElementType(Type type) {
  for (auto [code, candidate] : getTypeTable(type.getContext()))
    if (candidate == type)
      return code;
  llvm_unreachable("not an imported type");
}

FailureOr<Type> asp::importElementType(int64_t dataType, MLIRContext *context,
                                       ErrorEmitter emitError) {
  for (auto [code, type] : getTypeTable(context))
    if (code == dataType)
      return type;

  InFlightDiagnostic error = emitError();
  error << "unsupported element type " << dataType;
  if (llvm::isInt<32>(dataType) && TensorProto::DataType_IsValid(dataType))
    error << " (" << TensorProto::DataType_Name(static_cast<int>(dataType))
          << ")";
  return error;
}

bool asp::isAddressable(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (int64_t size : shape)
    count =
        llvm::SaturatingMultiply<uint64_t>(count, std::max<int64_t>(size, 1));
  return llvm::isUInt<kMaxElementsLog2>(count);
}

//===----------------------------------------------------------------------===//
// External data
//===----------------------------------------------------------------------===//

/// Whether `file`, which has no links in its path, lies below `folder`.
static bool isInside(StringRef file, StringRef folder) {
  return std::mismatch(path::begin(folder), path::end(folder),
                       path::begin(file), path::end(file))
             .first == path::end(folder);
}

/// Finds the file at `location`, so long as it belongs to the model.
static FailureOr<std::string> resolveLocation(StringRef location,
                                              StringRef modelPath,
                                              ErrorEmitter emitError) {
  auto emitEscape = [&] {
    return emitError() << "it lies outside the model's folder";
  };
  SmallString<128> relative(location);
  path::remove_dots(relative, /*remove_dot_dot=*/true);
  if (path::has_root_path(relative) ||
      (!relative.empty() && *path::begin(relative) == ".."))
    return emitEscape();

  SmallString<128> folder(path::parent_path(modelPath));
  if (folder.empty())
    folder = ".";
  SmallString<128> file, realFolder, realModel;
  if (std::error_code error = fs::real_path(folder + "/" + relative, file))
    return emitError() << error.message();
  // Hugging Face's cache links the model and its data into one other folder.
  if (!fs::real_path(folder, realFolder) && isInside(file, realFolder))
    return std::string(file);
  if (!fs::real_path(modelPath, realModel) &&
      path::parent_path(file) == path::parent_path(realModel))
    return std::string(file);
  return emitEscape();
}

FailureOr<std::unique_ptr<llvm::MemoryBuffer>>
asp::mapExternalData(const TensorProto &tensor, StringRef modelPath,
                     ErrorEmitter emitError) {
  llvm::StringMap<StringRef> fields;
  for (const onnx::StringStringEntryProto &entry : tensor.external_data())
    fields[entry.key()] = entry.value();
  StringRef location = fields.lookup("location");
  if (location.empty())
    return emitError() << "its external data has no location";
  auto emitDataError = [&] {
    return emitError() << "cannot read external data '" << location << "': ";
  };

  FailureOr<std::string> file =
      resolveLocation(location, modelPath, emitDataError);
  if (failed(file))
    return failure();
  fs::file_status status;
  if (fs::status(*file, status) || !fs::is_regular_file(status))
    return emitDataError() << "it is not a file";

  uint64_t fileSize = status.getSize(), offset = 0;
  if (fields.contains("offset") && fields["offset"].getAsInteger(10, offset))
    return emitDataError() << "bad offset '" << fields["offset"] << "'";
  uint64_t length = fileSize - std::min(offset, fileSize);
  if (fields.contains("length") && fields["length"].getAsInteger(10, length))
    return emitDataError() << "bad length '" << fields["length"] << "'";
  if (offset > fileSize || length > fileSize - offset)
    return emitDataError() << "the file has " << fileSize
                           << " bytes, too few for " << length << " at offset "
                           << offset;

  auto buffer = llvm::MemoryBuffer::getFileSlice(*file, length, offset);
  if (!buffer)
    return emitDataError() << buffer.getError().message();
  return std::move(*buffer);
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// The low `stride` bytes of each value, which is how the typed fields hold
/// narrow integers and 16-bit floats.
template <typename T>
static std::string pack(const google::protobuf::RepeatedField<T> &values,
                        size_t stride) {
  std::string bytes;
  bytes.reserve(values.size() * stride);
  for (const T &value : values)
    bytes.append(reinterpret_cast<const char *>(&value), stride);
  return bytes;
}

static std::string takeInlineData(TensorProto &tensor, size_t stride) {
  if (tensor.has_raw_data())
    return std::move(*tensor.mutable_raw_data());
  switch (tensor.data_type()) {
  case TensorProto::FLOAT:
    return pack(tensor.float_data(), stride);
  case TensorProto::DOUBLE:
    return pack(tensor.double_data(), stride);
  case TensorProto::INT64:
    return pack(tensor.int64_data(), stride);
  case TensorProto::UINT32:
  case TensorProto::UINT64:
    return pack(tensor.uint64_data(), stride);
  default:
    return pack(tensor.int32_data(), stride);
  }
}

/// Wraps `bytes`, which live as long as `owner`. They are copied only if they
/// cannot be used as they are.
template <typename Owner>
static AsmResourceBlob adopt(StringRef bytes, Owner owner, Type elementType) {
  size_t alignment = getElementBytes(elementType);
  ArrayRef<char> data(bytes.data(), bytes.size());
  if (elementType.isInteger(1)) {
    AsmResourceBlob blob = HeapAsmResourceBlob::allocate(data.size(), 1);
    llvm::transform(data, blob.getMutableData().begin(),
                    [](char byte) { return byte != 0; });
    return blob;
  }
  if (!llvm::isAddrAligned(llvm::Align(alignment), data.data()))
    return HeapAsmResourceBlob::allocateAndCopyWithAlign(data, alignment);
  return UnmanagedAsmResourceBlob::allocateWithAlign(
      data, alignment,
      [owner = std::move(owner)](void *, size_t, size_t) mutable {
        owner.reset();
      });
}

/// Gives each element of 2 or 4 bits a byte. The low bits of a byte come first.
static AsmResourceBlob unpackBits(ArrayRef<char> bytes, RankedTensorType type) {
  AsmResourceBlob blob =
      HeapAsmResourceBlob::allocate(type.getNumElements(), 1);
  unsigned width = type.getElementTypeBitWidth();
  bool isSigned = type.getElementType().isSignlessInteger();
  for (auto [index, element] : llvm::enumerate(blob.getMutableData())) {
    size_t first = index * width;
    int bits = bytes[first / CHAR_BIT] >> first % CHAR_BIT & ((1 << width) - 1);
    element =
        static_cast<char>(isSigned ? llvm::SignExtend32(bits, width) : bits);
  }
  return blob;
}

FailureOr<TensorData> asp::takeTensorData(TensorProto &tensor,
                                          StringRef modelPath,
                                          MLIRContext *context,
                                          ErrorEmitter emitError) {
  FailureOr<Type> elementType =
      importElementType(tensor.data_type(), context, emitError);
  if (failed(elementType))
    return failure();
  if (tensor.dims_size() > sparse_opt::kMaxRank)
    return emitError() << "rank " << tensor.dims_size()
                       << " is above the limit of " << sparse_opt::kMaxRank;
  SmallVector<int64_t> shape(tensor.dims().begin(), tensor.dims().end());
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }) ||
      !isAddressable(shape))
    return emitError() << "impossible shape [" << ArrayRef(shape) << "]";

  int perByte = getElementsPerByte(tensor.data_type());
  TensorData data{RankedTensorType::get(shape, *elementType)};
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    auto buffer = mapExternalData(tensor, modelPath, emitError);
    if (failed(buffer))
      return failure();
    StringRef bytes = (*buffer)->getBuffer();
    data.blob = adopt(bytes, std::move(*buffer), *elementType);
  } else {
    auto owner = std::make_unique<std::string>(
        takeInlineData(tensor, getElementBytes(*elementType)));
    StringRef bytes = *owner;
    data.blob = adopt(bytes, std::move(owner), *elementType);
    // Clearing a field would keep its memory.
    TensorProto emptied;
    emptied.set_name(tensor.name());
    emptied.Swap(&tensor);
  }

  int64_t size = llvm::divideCeilSigned(getStorageBytes(data.type), perByte);
  if (std::ssize(data.blob.getData()) != size)
    return emitError() << data.type << " needs " << size
                       << " bytes, but the model has "
                       << data.blob.getData().size();
  if (perByte > 1)
    data.blob = unpackBits(data.blob.getData(), data.type);
  return data;
}

void asp::setTensorData(TensorProto &tensor, std::string bytes) {
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_int64_data();
  tensor.clear_uint64_data();
  tensor.clear_external_data();
  if (tensor.data_location() == TensorProto::EXTERNAL)
    tensor.clear_data_location();
  tensor.set_raw_data(std::move(bytes));
}

void asp::setTensorElements(TensorProto &tensor, std::string bytes) {
  if (int perByte = getElementsPerByte(tensor.data_type()); perByte > 1) {
    int width = CHAR_BIT / perByte;
    std::string packed(llvm::divideCeil(bytes.size(), perByte), 0);
    for (auto [index, element] : llvm::enumerate(bytes)) {
      char &byte = packed[index / perByte];
      byte = static_cast<char>(byte | (element & ((1 << width) - 1))
                                          << index % perByte * width);
    }
    bytes = std::move(packed);
  }
  setTensorData(tensor, std::move(bytes));
}
