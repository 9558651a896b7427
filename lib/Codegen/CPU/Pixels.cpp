//===- Pixels.cpp - Moves images into and out of panels -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pixels.h"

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
      input(getView(op.getInputMutable())) {
  SmallVector<Int> strides =
      arguments.getStrides(arguments.getBuffer(op.getInput()));
  for (const Window &window : getWindows(op)) {
    Int stride = strides[window.dimension];
    input.strides[window.outputLoop] = stride * window.stride;
    input.strides[window.kernelLoop] = stride * window.dilation;
  }

  // Spare lanes repeat the last pixel.
  TokenRange tokens = panels.getTokens();
  int64_t width =
      cast<CPUScheduleAttr>(op.getScheduleAttr()).getVectors() * lanes;
  origins = b.allocate(b.getI64Type(), width);
  b.loop(b.index(0), b.index(width), 1, [&](Int lane) {
    Int token = tokens.first + lane.min(tokens.count - 1);
    Int origin = b.index(0);
    for (auto [loop, coordinate] : llvm::zip_equal(
             loops.tokens,
             b.delinearize(token, selectLoops(sizes, loops.tokens))))
      origin = origin + coordinate * input.strides[loop];
    (origins + lane).store(origin.cast(b.getI64Type()));
  });
}

StridedView PixelAccess::getView(OpOperand &operand) const {
  StridedView view = arguments.getView(operand);
  view.data = view.at(loops.batch, batch);
  return view;
}

//===----------------------------------------------------------------------===//
// Input
//===----------------------------------------------------------------------===//

void PixelAccess::fillVector(Pointer panel, Int lane, Int firstColumn,
                             Int columns,
                             function_ref<Value(Pointer)> load) const {
  ArrayRef<unsigned> kernelLoops = ArrayRef(loops.reduction).drop_back();
  unsigned channelLoop = loops.reduction.back();
  Int channels = sizes[channelLoop], end = firstColumn + columns;
  b.loop(firstColumn / channels, end.ceilDiv(channels), 1, [&](Int tap) {
    Pointer source = input.at(
        kernelLoops, b.delinearize(tap, selectLoops(sizes, kernelLoops)));
    Int start = tap * channels;
    b.loop(start.max(firstColumn), (start + channels).min(end), 1,
           [&](Int column) {
             Value pixels =
                 load(source + (column - start) * input.strides[channelLoop]);
             panels.store(panels.getRow(panel, column - firstColumn) + lane,
                          b.castFloat(pixels, b.getF32Type()));
           });
  });
}

void PixelAccess::pack(Pointer panel, Int firstColumn, Int columns) const {
  Int step = input.strides[loops.tokens.back()];
  panels.forEachVector([&](Int lane) {
    Value offsets =
        arith::IndexCastOp::create(b, VectorType::get(lanes, b.getIndexType()),
                                   (origins + lane).load(lanes));
    auto gather = [&] {
      fillVector(panel, lane, firstColumn, columns,
                 [&](Pointer row) { return row.gather(offsets); });
    };
    if (!avoidsGather(step))
      return gather();

    // Most vectors lie in at most two rows of the image. They blend a run that
    // starts at their first pixel with one that ends at their last.
    auto getOrigin = [&](int64_t index) {
      return b.wrap((origins + lane + index).load()).cast(b.getIndexType());
    };
    Int head = getOrigin(0), last = getOrigin(lanes - 1);
    Int span = step * (lanes - 1), tail = last - span;
    auto liesInRun = [&](Int start) -> Value {
      return arith::CmpIOp::create(
          b, arith::CmpIPredicate::eq, offsets,
          arith::AddIOp::create(b, b.splat(start, lanes),
                                b.laneOffsets(lanes, step)));
    };
    Value inHead = liesInRun(head);
    Value isCovered = vector::ReductionOp::create(
        b, vector::CombiningKind::AND,
        arith::OrIOp::create(b, inHead, liesInRun(tail)));
    Value blends = arith::AndIOp::create(b, isCovered, head + span < last + 1);
    b.when(blends, [&] {
      fillVector(panel, lane, firstColumn, columns, [&](Pointer row) {
        return arith::SelectOp::create(
            b, inHead, loadLanes(b, row + head, step, {.lanes = lanes}),
            loadLanes(b, row + tail, step, {.lanes = lanes}));
      });
    });
    b.when(b.wrap(blends).equals(0), gather);
  });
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
