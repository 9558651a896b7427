//===- Pack.cpp - Packs a weight at run time ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The records of one window and one block draw on one tile of the weight. A
// task copies some tiles to the stack, reading along the weight's rows, and
// then picks each record's values from there.
//
//===----------------------------------------------------------------------===//
//
//===----------------------------------------------------------------------===//

#include "Schedule.h"
#include "TrainingKernels.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cstring>

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::PairLayout;

namespace {
/// How a weight is cut into tiles, and what the indices of a record hold.
struct Tiling {
  Tiling(PairLayout layout, ArrayRef<int64_t> shape, unsigned reductionDim)
      : layout(layout), features(shape[1 - reductionDim]),
        columns(shape[reductionDim]) {
    tile[reductionDim] = layout.depth;
    tile[1 - reductionDim] = PairLayout::kWindow;
  }

  /// Positions in a tile count from 1; position 0 holds a zero.
  int64_t getPosition(int64_t row, int64_t column) const {
    return 1 + row % tile[0] * tile[1] + column % tile[1];
  }
  int64_t getNumValues() const { return 2 * layout.getSteps(); }
  /// The rest of a record, in indices.
  int64_t getNumLiterals() const {
    return (layout.getRecordBytes() - layout.getColumnsOffset()) /
           int64_t(sizeof(uint16_t));
  }
  int64_t getNumIndices() const { return getNumValues() + getNumLiterals(); }

  PairLayout layout;
  int64_t features, columns;
  std::array<int64_t, 2> tile;
};
} // namespace

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

/// Packs a matrix that has, in place of each kept weight, its position in its
/// tile. Fails if a row keeps more of a block than a record holds.
static FailureOr<std::vector<char>> packPositions(const Tiling &tiling,
                                                  ArrayRef<char> mask,
                                                  unsigned reductionDim) {
  const PairLayout &layout = tiling.layout;
  std::vector<float> positions(mask.size());
  const char *isKept = mask.data();
  float *next = positions.data();
  for (int64_t feature = 0; feature < tiling.features; ++feature) {
    for (int64_t column = 0, kept = 0; column < tiling.columns;
         ++column, ++next) {
      if (column % layout.depth == 0)
        kept = 0;
      if (!isKept[reductionDim ? feature * tiling.columns + column
                               : column * tiling.features + feature])
        continue;
      if (++kept > layout.getSteps())
        return failure();
      *next = float(reductionDim ? tiling.getPosition(feature, column)
                                 : tiling.getPosition(column, feature));
    }
  }
  return packPairs(positions, tiling.features, tiling.columns, layout);
}

static void writeIndices(const Tiling &tiling, ArrayRef<char> records,
                         uint16_t *indices) {
  int64_t numValues = tiling.getNumValues();
  std::vector<float> positions(numValues);
  for (; !records.empty();
       records = records.drop_front(tiling.layout.getRecordBytes())) {
    std::memcpy(positions.data(), records.data(), numValues * sizeof(float));
    std::copy_n(positions.data(), numValues, indices);
    std::memcpy(indices + numValues,
                records.data() + tiling.layout.getColumnsOffset(),
                tiling.getNumLiterals() * sizeof(uint16_t));
    indices += tiling.getNumIndices();
  }
}

LogicalResult cpu::packAtRunTime(MaskedMatmulOp op, CPUScheduleAttr schedule,
                                 SymbolTableCollection &symbols) {
  ParamOp mask = getFrozenParam(op.getMask(), symbols);
  MatmulLoops loops = op.classifyLoops();
  if (!mask || !loops.batch.empty() || loops.features.size() != 1 ||
      loops.reduction.size() != 1)
    return op.emitOpError(
        "can pack only a matrix with a frozen mask at run time");
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  unsigned reductionDim = *op.getWeightMap().getResultPosition(
      builder.getAffineDimExpr(loops.reduction.front()));
  RankedTensorType type = op.getWeight().getType();
  Tiling tiling(getPairLayout(schedule, op.getPattern()), type.getShape(),
                reductionDim);
  int64_t numRecords =
      llvm::divideCeilSigned(tiling.features, 2) *
      llvm::divideCeilSigned(tiling.columns, schedule.getDepth());

  // Products that read the weight in the same way share the indices.
  std::string name =
      (mask.getSymName() + ".indices" + Twine(reductionDim) + "." +
       Twine(schedule.getDepth()) + "." + Twine(tiling.layout.kept))
          .str();
  SymbolTable &table = symbols.getSymbolTable(mask->getParentOp());
  auto indices = table.lookup<ParamOp>(name);
  if (!indices) {
    SmallVector<char> storage;
    FailureOr<std::vector<char>> records =
        packPositions(tiling, getBytes(mask.getValue(), storage), reductionDim);
    if (failed(records))
      return emitError(op.getLoc())
             << "mask '" << mask.getSymName() << "' is marked "
             << op.getPattern().str() << ", but keeps more than that";
    OpBuilder detached(op.getContext());
    indices = ParamOp::create(
        detached, mask.getLoc(), name,
        createBlob(RankedTensorType::get({numRecords, tiling.getNumIndices()},
                                         builder.getI16Type()),
                   name, [&](MutableArrayRef<char> bytes) {
                     writeIndices(tiling, *records,
                                  reinterpret_cast<uint16_t *>(bytes.data()));
                   }));
    table.insert(indices, std::next(mask->getIterator()));
  }

  Value init = tensor::EmptyOp::create(
      builder, type.getShape(), type.getElementType(),
      builder.getAttr<PackedAttr>(numRecords * tiling.layout.getRecordBytes()));
  Value read = ReadOp::create(builder, indices);
  op.getWeightMutable().assign(
      PackOp::create(builder, init.getType(), op.getWeight(), read, init,
                     op.getPattern(), reductionDim, schedule));
  op.setMask({});
  op.setScheduleAttr(schedule);
  return success();
}

//===----------------------------------------------------------------------===//
// The kernel
//===----------------------------------------------------------------------===//

namespace {
class PackGenerator : public TaskGenerator {
public:
  PackGenerator(PackOp op, const Context &context)
      : TaskGenerator(context), op(op),
        shape(op.getWeight().getType().getShape()),
        tiling(getPairLayout(op.getSchedule(), op.getPattern()), shape,
               op.getReductionDim()),
        tileStride(kLine + tiling.tile[0] * tiling.tile[1]),
        tilesPerTask(std::max<int64_t>(kStagedElements / tileStride, 1)),
        tasksPerRow(
            llvm::divideCeilSigned(shape[1], tilesPerTask * tiling.tile[1])) {}

  Int countTasks() override {
    return b.index(llvm::divideCeilSigned(shape[0], tiling.tile[0]) *
                   tasksPerRow);
  }

  void emitTask(Int task) override {
    auto [height, width] = tiling.tile;
    Int top = task / std::max<int64_t>(tasksPerRow, 1) * height;
    Int left =
        task % std::max<int64_t>(tasksPerRow, 1) * (tilesPerTask * width);
    Int numTiles = (b.index(shape[1]) - left).ceilDiv(width).min(tilesPerTask);
    Pointer staged =
        b.allocate(b.getF32Type(), tilesPerTask * tileStride) + kLine;

    Pointer corner =
        arguments.getBuffer(op.getWeight()).data + top * shape[1] + left;
    b.loop(b.index(0), (b.index(shape[0]) - top).min(height), 1, [&](Int row) {
      b.loop(b.index(0), numTiles, 1, [&](Int tile) {
        Int count = shape[1] % width == 0
                        ? b.index(width)
                        : (b.index(shape[1]) - left - tile * width).min(width);
        copyElements(b, corner + row * shape[1] + tile * width,
                     staged + tile * tileStride + row * width, count, lanes);
      });
    });
    b.loop(b.index(0), numTiles, 1, [&](Int tile) {
      std::array<Int, 2> origin = {top, left + tile * width};
      emitRecords(staged + (tile * tileStride - 1),
                  origin[1 - op.getReductionDim()],
                  origin[op.getReductionDim()]);
    });
  }

private:
  void emitRecords(Pointer tile, Int firstFeature, Int firstColumn) {
    tile.store(b.floatConstant(b.getF32Type(), 0));
    int64_t numPairs = llvm::divideCeilSigned(tiling.features, 2);
    int64_t numValues = tiling.getNumValues();
    Int first = firstColumn / tiling.layout.depth * numPairs + firstFeature / 2;
    Int count =
        (b.index(numPairs) - firstFeature / 2).min(PairLayout::kWindow / 2);
    b.loop(first, first + count, 1, [&](Int record) {
      Pointer indices = arguments.getBuffer(op.getIndices()).data +
                        record * tiling.getNumIndices();
      Pointer values =
          (arguments.getBuffer(op.getResult()).data.as(b.getI8Type()) +
           record * tiling.layout.getRecordBytes())
              .as(b.getF32Type());
      // Scalar moves are as fast as gathers, and on some processors faster.
      constexpr int64_t kUnroll = 2 * PairLayout::kStepMultiple;
      b.loop(b.index(0), b.index(numValues), kUnroll, [&](Int entry) {
        for (int64_t offset = 0; offset < kUnroll; ++offset) {
          Int position =
              b.wrap((indices + entry + offset).load()).cast(b.getIndexType());
          (values + entry + offset).store((tile + position).load());
        }
      });
      if (int64_t literals = tiling.getNumLiterals())
        (values + numValues)
            .as(b.getI16Type())
            .store((indices + numValues).load(literals));
    });
  }

  /// A cache line before each tile has room for its zero.
  static constexpr int64_t kLine = 16;
  static constexpr int64_t kStagedElements = 34 * 1024;

  PackOp op;
  ArrayRef<int64_t> shape;
  Tiling tiling;
  int64_t tileStride, tilesPerTask, tasksPerRow;
};
} // namespace

std::unique_ptr<TaskGenerator>
cpu::createGenerator(PackOp op, const TaskGenerator::Context &context) {
  return std::make_unique<PackGenerator>(op, context);
}
