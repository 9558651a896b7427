//===- Pixels.cpp - Moves images into and out of panels -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pixels.h"

#include "Patches.h"
#include "Tasks.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;

PixelAccess::PixelAccess(CodeBuilder &builder, const KernelArguments &arguments,
                         MaskedMatmulOp op, const PanelEmitter &panels,
                         ArrayRef<Int> batch)
    : b(builder), arguments(arguments), op(op), panels(panels), batch(batch),
      sizes(arguments.getLoopSizes()), loops(op.classifyLoops()),
      lanes(panels.getVectorType().getNumElements()),
      input(getWindowedInput(arguments, op)) {
  input.data = input.at(loops.batch, batch);

  // Spare lanes repeat the last pixel.
  TokenRange tokens = panels.getTokens();
  int64_t width =
      cast<CPUScheduleAttr>(op.getScheduleAttr()).getVectors() * lanes;
  origins = b.allocate(b.getI64Type(), width);
  b.loop(b.index(0), b.index(width), 1, [&](Int lane) {
    Int token = tokens.first + lane.min(tokens.count - 1);
    Int origin = getOffset(loops.tokens, token);
    (origins + lane).store(origin.cast(b.getI64Type()));
  });
  if (avoidsGather(getStep()))
    findRuns(width);
}

Int PixelAccess::getOffset(ArrayRef<unsigned> group, Int point) const {
  Int offset = b.index(0);
  for (auto [loop, coordinate] :
       llvm::zip_equal(group, b.delinearize(point, selectLoops(sizes, group))))
    offset = offset + coordinate * input.strides[loop];
  return offset;
}

StridedView PixelAccess::getView(OpOperand &operand) const {
  StridedView view = arguments.getView(operand);
  view.data = view.at(loops.batch, batch);
  return view;
}

//===----------------------------------------------------------------------===//
// Input
//===----------------------------------------------------------------------===//

Value PixelAccess::loadOrigins(Int lane) const {
  return arith::IndexCastOp::create(b, VectorType::get(lanes, b.getIndexType()),
                                    (origins + lane).load(lanes));
}

std::pair<Int, Int> PixelAccess::getRuns(Int lane) const {
  return {loadIndex(b, origins + lane),
          loadIndex(b, origins + lane + (lanes - 1)) - getStep() * (lanes - 1)};
}

void PixelAccess::findRuns(int64_t width) {
  Type i32 = b.getI32Type();
  inHead = b.allocate(i32, width);
  blends = b.allocate(b.getI1Type(), width);
  panels.forEachVector([&](Int lane) {
    auto liesInRun = [&](Int start) -> Value {
      return arith::CmpIOp::create(
          b, arith::CmpIPredicate::eq, loadOrigins(lane),
          arith::AddIOp::create(b, b.splat(start, lanes),
                                b.laneOffsets(lanes, getStep())));
    };
    auto [head, tail] = getRuns(lane);
    Value isHead = liesInRun(head);
    Value isCovered = vector::ReductionOp::create(
        b, vector::CombiningKind::AND,
        arith::OrIOp::create(b, isHead, liesInRun(tail)));
    // Neither run may reach beyond the other's pixels.
    Value isInside =
        arith::CmpIOp::create(b, arith::CmpIPredicate::sle, head, tail);
    (inHead + lane)
        .store(arith::ExtSIOp::create(b, VectorType::get(lanes, i32), isHead));
    (blends + lane).store(arith::AndIOp::create(b, isCovered, isInside));
  });
}

Pointer PixelAccess::listColumns(Int firstColumn, Int columns) const {
  Pointer offsets = b.allocate(
      b.getI64Type(), cast<CPUScheduleAttr>(op.getScheduleAttr()).getDepth());
  ArrayRef<unsigned> kernelLoops = ArrayRef(loops.reduction).drop_back();
  unsigned channelLoop = loops.reduction.back();
  Int channels = sizes[channelLoop], end = firstColumn + columns;
  b.loop(firstColumn / channels, end.ceilDiv(channels), 1, [&](Int tap) {
    Int corner = getOffset(kernelLoops, tap), start = tap * channels;
    b.loop(
        start.max(firstColumn), (start + channels).min(end), 1,
        [&](Int column) {
          Int offset = corner + (column - start) * input.strides[channelLoop];
          (offsets + (column - firstColumn)).store(offset.cast(b.getI64Type()));
        });
  });
  return offsets;
}

void PixelAccess::pack(Pointer panel, Int firstColumn, Int columns) const {
  // A band of rows is filled before its lines of the input leave the cache.
  constexpr int64_t kBand = 16;
  Pointer offsets = listColumns(firstColumn, columns);
  b.loop(b.index(0), columns, kBand, [&](Int band) {
    panels.forEachVector([&](Int lane) {
      fillVector(lane, [&](function_ref<Value(Pointer)> load) {
        b.loop(band, (band + kBand).min(columns), 1, [&](Int column) {
          Value pixels = load(input.data + loadIndex(b, offsets + column));
          panels.store(panels.getRow(panel, column) + lane,
                       b.castFloat(pixels, b.getF32Type()));
        });
      });
    });
  });
}

void PixelAccess::fillVector(Int lane, function_ref<void(Loader)> fill) const {
  auto gather = [&] {
    Value offsets = loadOrigins(lane);
    fill([&](Pointer row) { return row.gather(offsets); });
  };
  if (!avoidsGather(getStep()))
    return gather();

  auto loadRun = [&](Pointer start) {
    return loadLanes(b, start, getStep(), {.lanes = lanes});
  };
  auto [head, tail] = getRuns(lane);
  Value isInRuns = (blends + lane).load();
  b.when(isInRuns, [&] {
    b.when(head.equals(tail),
           [&] { fill([&](Pointer row) { return loadRun(row + head); }); });
    b.when(head < tail, [&] {
      Value signs = (inHead + lane).load(lanes);
      Value isHead = arith::CmpIOp::create(
          b, arith::CmpIPredicate::slt, signs,
          arith::ConstantOp::create(b, b.getZeroAttr(signs.getType())));
      fill([&](Pointer row) {
        return arith::SelectOp::create(b, isHead, loadRun(row + head),
                                       loadRun(row + tail));
      });
    });
  });
  b.when(b.wrap(isInRuns).equals(0), gather);
}

//===----------------------------------------------------------------------===//
// Result
//===----------------------------------------------------------------------===//

ArrayRef<unsigned> PixelAccess::getRunLoops() const {
  ArrayRef<unsigned> pixels =
      ArrayRef(loops.tokens).take_back(getWindows(op).size());
  ArrayRef<AffineExpr> indices =
      op.getResultMap().getResults().take_back(pixels.size());
  for (OpOperand &extra : op.getExtrasMutable()) {
    AffineMap map = op.getMatchingIndexingMap(&extra);
    if (map.getResults().take_back(pixels.size()) != indices &&
        llvm::any_of(pixels,
                     [&](unsigned loop) { return map.isFunctionOfDim(loop); }))
      return pixels.take_back();
  }
  return pixels;
}

void PixelAccess::emitResults(Pointer sums, Int firstFeature,
                              Int features) const {
  // The extras, and then the result.
  SmallVector<StridedView> views;
  for (OpOperand &extra : op.getExtrasMutable())
    views.push_back(getView(extra));
  views.push_back(getView(op.getInitMutable()));
  bool onVectors =
      op.getEpilogue().empty() || isVectorizable(op.getEpilogue().front());

  TokenRange tokens = panels.getTokens();
  Int end = tokens.first + tokens.count;
  Int length = b.product(selectLoops(sizes, getRunLoops()));
  b.loop(tokens.first / length, end.ceilDiv(length), 1, [&](Int run) {
    Int first = (run * length).max(tokens.first);
    Int count = ((run + 1) * length).min(end) - first;
    SmallVector<Int> coordinates =
        b.delinearize(first, selectLoops(sizes, loops.tokens));
    auto starts = llvm::map_to_vector(views, [&](const StridedView &view) {
      return view.at(loops.tokens, coordinates);
    });

    b.loop(b.index(0), features, 1, [&](Int row) {
      auto emitPixels = [&](Int pixel, const PayloadPosition &position) {
        auto locate = [&](size_t operand) {
          ArrayRef<Int> strides = views[operand].strides;
          return starts[operand] +
                 (firstFeature + row) * strides[loops.features.front()] +
                 pixel * strides[loops.tokens.back()];
        };
        Values extras;
        for (auto [operand, view] : llvm::enumerate(llvm::drop_end(views)))
          extras.push_back(loadLanes(
              b, locate(operand), view.strides[loops.tokens.back()], position));
        Value sum = loadLanes(
            b, panels.getRow(sums, row) + (first - tokens.first + pixel),
            b.index(1), position);
        locate(extras.size())
            .store(emitEpilogue(b, arguments, op, sum, extras, position),
                   position.mask);
      };
      if (!onVectors)
        return b.loop(b.index(0), count, 1,
                      [&](Int pixel) { emitPixels(pixel, {}); });
      forEachVector(b, count, lanes, [&](Int pixel, Value mask) {
        emitPixels(pixel, {.lanes = lanes, .mask = mask});
      });
    });
  });
}
