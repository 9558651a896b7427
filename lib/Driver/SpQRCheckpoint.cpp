//===- SpQRCheckpoint.cpp - SpQR models of Hugging Face -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SpQRCheckpoint.h"

#include "Files.h"
#include "WeightFiles.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/SpQR.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>
#include <numeric>
#include <set>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::DType;
using sparse_opt::Error;
using sparse_opt::TensorMap;
using sparse_opt::TensorView;
namespace fs = std::filesystem;
namespace json = llvm::json;
namespace spqr = sparse_opt::spqr;

static constexpr char kConfigFile[] = "config.json";
static constexpr char kSection[] = "quantization_config";
static constexpr char kWeightSuffix[] = ".weight";
static constexpr char kWords[] = ".dense_weights", kOffsets[] = ".row_offsets",
                      kOutliers[] = ".col_vals", kOrder[] = ".in_perm";
/// The only values that the format has room for.
static constexpr std::pair<StringLiteral, int64_t> kFixedSettings[] = {
    {"bits", spqr::kBits},
    {"beta1", spqr::kTileSize},
    {"beta2", spqr::kTileSize}};

/// Empty if `folder` has no configuration.
static json::Object readConfig(const fs::path &folder) {
  if (!fs::exists(folder / kConfigFile))
    return {};
  json::Value root = readJSON(folder / kConfigFile);
  if (!root.getAsObject())
    throw Error(folder / kConfigFile, " is damaged: it is not an object");
  return std::move(*root.getAsObject());
}

/// The dimension of `param` that is the second in its author's layout.
static int64_t getAuthorsColumns(ParamOp param) {
  return param.getLayout() ? param.getLayout()->back() : 1;
}

/// For each matrix that products multiply by: the dimension that they sum over.
static llvm::MapVector<ParamOp, int64_t> findLinearLayers(ModuleOp module,
                                                          bool includeTied) {
  llvm::MapVector<ParamOp, int64_t> layers;
  SymbolTableCollection symbols;
  for (const Weight &weight : collectWeights(module, symbols))
    if (std::optional<int64_t> dim = getLinearInputDim(weight.products);
        dim && (includeTied || !weight.otherUser))
      layers[weight.param] = *dim;
  return layers;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

std::optional<SpQRCheckpoint> SpQRCheckpoint::open(const fs::path &path) {
  json::Object config = readConfig(path);
  const json::Object *section = config.getObject(kSection);
  if (!section || section->getString("quant_method") != "spqr")
    return std::nullopt;

  for (auto [key, value] : kFixedSettings)
    if (section->get(key) && section->getInteger(key) != value)
      throw Error(path / kConfigFile, ": SpQR's '", key.str(), "' must be ",
                  value);
  SpQRCheckpoint checkpoint;
  std::optional<std::vector<std::string>> excluded;
  json::Path::Root errorPath(kSection);
  json::ObjectMapper mapper(*config.get(kSection), errorPath);
  if (!mapper.map("shapes", checkpoint.shapes) ||
      !mapper.map("modules_to_not_convert", excluded))
    throw Error(path / kConfigFile,
                " is damaged: ", llvm::toString(errorPath.getError()));
  checkpoint.folder = path;
  if (excluded)
    checkpoint.excluded = std::move(*excluded);
  return checkpoint;
}

std::optional<std::string> SpQRCheckpoint::getWeightName(StringRef tensor) {
  for (StringRef suffix : {kWords, kOffsets, kOutliers, kOrder})
    if (tensor.consume_back(suffix))
      return tensor.str() + kWeightSuffix;
  return std::nullopt;
}

bool SpQRCheckpoint::isExcluded(StringRef layer) const {
  return llvm::any_of(excluded, [&](StringRef name) {
    name.consume_back(kWeightSuffix);
    return name == layer || areLooselyEqual(name, layer);
  });
}

namespace {
/// Reads the arrays of one layer, and names it in every error.
struct LayerReader {
  spqr::EncodedMatrix read(int64_t rows, int64_t columns) const;

  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    throw Error("--weights: the SpQR layer '", layer, "' ", parts...);
  }

  template <typename T>
  std::vector<T> readArray(const char *suffix, DType dtype) const;

  std::string layer;
  const std::map<std::string, int64_t> &shapes;
  const TensorMap &tensors;
};
} // namespace

template <typename T>
std::vector<T> LayerReader::readArray(const char *suffix, DType dtype) const {
  std::string name = layer + suffix;
  auto length = shapes.find(name + ".shape");
  if (length == shapes.end())
    fail("has no entry '", name, ".shape' among the shapes in ", kConfigFile);
  auto entry = tensors.find(name);
  if (entry == tensors.end())
    fail("has no tensor '", name, "'");
  const TensorView &tensor = entry->second;
  if (tensor.shape != std::vector{length->second})
    fail("has '", name, "' of shape ", sparse_opt::formatShape(tensor.shape),
         ", but ", kConfigFile, " says ", length->second);
  // The original converter gives an empty array any type.
  if (length->second == 0)
    return {};
  if (tensor.dtype != dtype)
    fail("has '", name, "' of type ", getName(tensor.dtype), ", not ",
         getName(dtype));
  std::vector<T> array(tensor.getByteSize() / sizeof(T));
  std::memcpy(array.data(), tensor.data, tensor.getByteSize());
  return array;
}

spqr::EncodedMatrix LayerReader::read(int64_t rows, int64_t columns) const {
  spqr::EncodedMatrix matrix = {rows, columns,
                                readArray<uint64_t>(kWords, DType::I64)};
  auto offsets = readArray<int32_t>(kOffsets, DType::I32);
  auto outliers = readArray<spqr::Outlier>(kOutliers, DType::I32);
  matrix.order = readArray<uint16_t>(kOrder, DType::I32);

  if (rows % spqr::kTileSize != 0 || columns % spqr::kTileSize != 0 ||
      rows * columns == 0 || columns > spqr::kMaxColumns)
    fail("is ", rows, "x", columns,
         " in the model, but a checkpoint holds only whole tiles of 16x16, and "
         "at most ",
         spqr::kMaxColumns, " columns");
  int64_t numWords = spqr::EncodedMatrix::countWords(rows, columns);
  if (std::ssize(matrix.words) != numWords)
    fail("has ", matrix.words.size(), " words, but the model's ", rows, "x",
         columns, " weight needs ", numWords);
  if (!matrix.order.empty() && std::ssize(matrix.order) != columns)
    fail("has an order of ", matrix.order.size(),
         " columns, but the model has ", columns);
  for (const spqr::Fault &fault : {spqr::checkOrder(matrix.order),
                                   readOutliers(offsets, outliers, matrix)})
    if (fault)
      fail(*fault);
  if (!matrix.isFinite())
    fail("decodes to an infinity or a NaN");
  return matrix;
}

void SpQRCheckpoint::replaceLayers(ModuleOp module) const {
  WeightFiles files(folder);
  llvm::MapVector<ParamOp, std::string> layers;
  for (const std::string &tensor : llvm::make_first_range(files.getTensors()))
    if (std::optional<std::string> name = getWeightName(tensor))
      if (ParamOp param = files.findParam(module, *name)) {
        std::string layer = StringRef(*name).rsplit('.').first.str();
        if (isExcluded(layer))
          throw Error("--weights: the SpQR layer '", layer,
                      "' is among the modules_to_not_convert");
        layers[param] = layer;
      }
  // A layer that lacks all of its arrays is reported like one that lacks some.
  for (auto [param, dim] : findLinearLayers(module, /*includeTied=*/false))
    if (StringRef layer = param.getSymName();
        layer.consume_back(kWeightSuffix) && !isExcluded(layer))
      layers.try_emplace(param, layer);

  auto dims = findLinearLayers(module, /*includeTied=*/true);
  for (auto [param, layer] : layers) {
    LayerReader reader = {layer, shapes, files.getTensors()};
    RankedTensorType type = param.getTensorType();
    if (type.getRank() != 2 || !isa<FloatType>(type.getElementType()) ||
        type.getEncoding() || param.getIsMutable())
      reader.fail("is not a frozen matrix of floats in the model");
    int64_t dim = dims.contains(param) ? dims[param] : getAuthorsColumns(param);
    SpQRAttr encoding = createSpQR(
        type, dim, reader.read(type.getDimSize(1 - dim), type.getDimSize(dim)),
        param.getSymName());
    param.setValueAttr(cast<ElementsAttr>(encoding));
    param.setQuantization(encoding.describe());
  }
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

namespace {
class CheckpointWriter {
public:
  void addPacked(const std::string &layer, spqr::EncodedMatrix matrix);
  void addDense(const std::string &name, ParamOp param);
  void write(json::Object config, const fs::path &folder);

  TensorMap tensors;
  std::set<std::string> excluded;

private:
  json::Object shapes;
  /// What `tensors` point into.
  std::deque<spqr::EncodedMatrix> matrices;
  std::deque<SmallVector<char, 0>> buffers;
};
} // namespace

void CheckpointWriter::addPacked(const std::string &layer,
                                 spqr::EncodedMatrix matrix) {
  if (matrix.order.empty()) {
    matrix.order.resize(matrix.columns);
    std::iota(matrix.order.begin(), matrix.order.end(), 0);
  }
  auto add = [&](const char *suffix, DType dtype, const auto &array) {
    int64_t length = std::span(array).size_bytes() / getByteWidth(dtype);
    tensors[layer + suffix] = {dtype, {length}, array.data()};
    shapes[layer + suffix + ".shape"] = length;
  };
  const spqr::EncodedMatrix &kept = matrices.emplace_back(std::move(matrix));
  add(kWords, DType::I64, kept.words);
  add(kOffsets, DType::I32, kept.rowOffsets);
  add(kOutliers, DType::I32, kept.outliers);
  add(kOrder, DType::I32, kept.order);
}

void CheckpointWriter::addDense(const std::string &name, ParamOp param) {
  tensors[name] =
      getAuthorsView(param, param.getLayout(), buffers.emplace_back());
}

void CheckpointWriter::write(json::Object config, const fs::path &folder) {
  if (shapes.empty())
    throw Error("--export-spqr: the model has no SpQR layer that a checkpoint "
                "can hold");
  json::Object section{{"quant_method", "spqr"},
                       {"modules_to_not_convert", json::Array(excluded)},
                       {"shapes", std::move(shapes)}};
  for (auto [key, value] : kFixedSettings)
    section[key] = value;
  config[kSection] = std::move(section);
  writeFile(folder / kConfigFile, [&](llvm::raw_ostream &os) {
    os << llvm::formatv("{0:2}\n", json::Value(std::move(config)));
  });
  writeSafetensors(folder / "model.safetensors", tensors);
}

void asp::writeSpQRCheckpoint(ModuleOp module,
                              const std::optional<std::string> &source,
                              const fs::path &folder) {
  CheckpointWriter writer;
  DenseMap<ParamOp, std::string> names;
  std::optional<WeightFiles> files;
  if (source && fs::is_directory(*source))
    for (const auto &[tensor, view] : files.emplace(*source).getTensors()) {
      std::string name = SpQRCheckpoint::getWeightName(tensor).value_or(tensor);
      if (ParamOp param = files->findParam(module, name)) {
        names[param] = name;
      } else if (name == tensor) {
        writer.tensors[name] = view;
        if (view.shape.size() == 2)
          writer.excluded.insert(name);
      } else {
        throw Error("--export-spqr: the model lacks the SpQR layer of '",
                    tensor, "'");
      }
    }

  SymbolTable symbols(module);
  auto layers = findLinearLayers(module, /*includeTied=*/true);
  for (ParamOp param : module.getOps<ParamOp>()) {
    RankedTensorType type = param.getTensorType();
    if (!isa<FloatType>(type.getElementType()) ||
        (files && !names.contains(param)))
      continue;
    std::string name = files ? names[param] : param.getSymName().str();
    if (!json::isUTF8(name))
      throw Error("--export-spqr: the name '", name, "' is not UTF-8");
    auto encoding = dyn_cast<SpQRAttr>(param.getValue());
    if (StringRef layer = name; encoding && layer.consume_back(kWeightSuffix) &&
                                type.getDimSize(0) % spqr::kTileSize == 0 &&
                                type.getDimSize(1) % spqr::kTileSize == 0) {
      writer.addPacked(layer.str(), getMatrix(encoding));
      continue;
    }
    if (encoding)
      emitWarning(param.getLoc())
          << "--export-spqr: '" << name
          << "' is written decoded, since a checkpoint needs whole tiles of "
             "16x16 and a name that ends in '.weight'";
    if (symbols.lookup(param.getMaskName()))
      throw Error("--export-spqr: a checkpoint cannot hold the mask of '", name,
                  "'");
    writer.addDense(name, param);
    if (layers.contains(param))
      writer.excluded.insert(name);
  }

  json::Object config = files ? readConfig(*source) : json::Object();
  // A head that shares the embedding has no tensor, but is a linear layer.
  if (!writer.tensors.contains(std::string("lm_head") + kWords))
    writer.excluded.insert("lm_head.weight");
  writer.write(std::move(config), folder);
}
