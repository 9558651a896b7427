//===- WarpgroupOps.cpp - wgmma and setmaxnreg ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each warp multiplies its 16 rows when it issues a wgmma. Until the wait that
// covers it, using its registers or writing its shared memory is a fault, which
// is the same as completing at the last moment.
//
//===----------------------------------------------------------------------===//

#include "TileProduct.h"

#include <cstring>

namespace sparse_opt::emulator {

//===----------------------------------------------------------------------===//
// WgmmaQueue
//===----------------------------------------------------------------------===//

void WgmmaQueue::reset(size_t numSlots) {
  registers.assign(numSlots, Register());
  inputs.clear();
  numCommitted = lastIssued = numCompleted = numFences = 0;
}

void WgmmaQueue::checkComplete(Slot slot) const {
  if (registers[slot].group > numCompleted)
    fail(Status::LaunchFailed, "a register is used while a wgmma that writes ",
         "it is in flight; wgmma.wait_group must come first");
}

void WgmmaQueue::checkRegisters(const Instruction &instruction) {
  if (instruction.role == Instruction::Move)
    registers[instruction.results[0]] = registers[instruction.sources[0]];
  if (instruction.role != Instruction::Ordinary)
    return;
  for (Slot slot : instruction.sources)
    checkComplete(slot);
  for (Slot slot : instruction.results) {
    checkComplete(slot);
    registers[slot] = {.numFences = numFences};
  }
}

void WgmmaQueue::issue(Warp &warp, std::span<const Slot> sums, unsigned columns,
                       std::span<const Slot> factors,
                       std::optional<Slot> metadata) {
  lastIssued = numCommitted + 1;
  auto checkFenced = [&](Slot slot) {
    if (registers[slot].numFences >= numFences)
      fail(Status::LaunchFailed, "no wgmma.fence lies between this wgmma and ",
           "the last write to its registers");
  };
  auto hold = [&](Slot slot) {
    checkComplete(slot);
    inputs.push_back({lastIssued, slot, warp[slot]});
  };
  for (Slot slot : factors) {
    checkFenced(slot);
    hold(slot);
  }
  if (metadata)
    hold(*metadata);
  for (Slot slot : sums) {
    checkFenced(slot);
    if (registers[slot].columns != columns)
      checkComplete(slot);
    registers[slot].group = lastIssued;
    registers[slot].columns = columns;
  }
}

void WgmmaQueue::complete(Warp &warp, Time time) {
  numCompleted = std::max(numCompleted, time);
  for (; !inputs.empty() && inputs.front().group <= time; inputs.pop_front())
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      if (uint32_t(warp[inputs.front().slot][lane] ^
                   inputs.front().value[lane]))
        fail(Status::LaunchFailed, "a register with A or its metadata was ",
             "overwritten while a wgmma that this waits for was in flight");
}

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

namespace {

/// A matrix in shared memory, as a descriptor gives it.
class SharedMatrix {
public:
  SharedMatrix(Warp &warp, Slot descriptor, Type type, bool transposed);

  /// Calls `fn(i, k, value)` for `depth` elements of each of the eight rows of
  /// A, or columns of B, from `first` on.
  template <typename Fn>
  void read(Warp &warp, EventId event, unsigned first, unsigned depth,
            Fn fn) const;

private:
  Type type;
  bool transposed;
  uint32_t start, leadingOffset, strideOffset, width;
};

class Wgmma {
public:
  explicit Wgmma(Statement &s);
  void operator()(Warp &warp, LaneMask lanes) const;

private:
  void takeShape(Statement &s);

  bool sparse, saturate = false, negate = false;
  bool aTransposed = false, bTransposed = false;
  unsigned columns = 0, depth, selector = 0;
  Type resultType, aType, bType;
  /// A is in the registers `a`, or else where `aDescriptor` says.
  std::vector<Slot> d, a;
  Slot aDescriptor = 0, bDescriptor;
  std::optional<Slot> metadata;
  Condition accumulates;
};

} // namespace

SharedMatrix::SharedMatrix(Warp &warp, Slot descriptor, Type type,
                           bool transposed)
    : type(type), transposed(transposed) {
  uint64_t bits = warp[descriptor][0];
  if (std::ranges::count(warp[descriptor], bits) != kWarpSize)
    fail(Status::IllegalInstruction,
         "the lanes disagree on a matrix descriptor");
  if (bits >> 49 & 7)
    fail(Status::IllegalInstruction,
         "a matrix descriptor's base offset is not emulated");
  auto getField = [&](unsigned shift) { return (bits >> shift & 0x3fff) << 4; };
  start = getField(0);
  leadingOffset = getField(16);
  strideOffset = getField(32);
  width = bits >> 62 ? 256 >> (bits >> 62) : 16;
}

/// The canonical layouts are made of cores: eight lines of 16 bytes, `width`
/// bytes apart. A line runs along K, or across it if the matrix is transposed.
template <typename Fn>
void SharedMatrix::read(Warp &warp, EventId event, unsigned first,
                        unsigned depth, Fn fn) const {
  bool swizzled = width > 16;
  withDecoder(type, [&](unsigned perWord, auto decode) {
    unsigned perLine = 4 * perWord;
    for (unsigned k = 0; k < depth; k += perLine) {
      unsigned byte = (transposed ? first : k) / perLine * 16;
      uint32_t core = start;
      if (!transposed)
        core += first / 8 * strideOffset +
                (swizzled ? byte : byte / 16 * leadingOffset);
      else if (swizzled)
        core +=
            k / 8 * strideOffset + byte / width * leadingOffset + byte % width;
      else
        core += k / 8 * leadingOffset + byte / 16 * strideOffset;

      for (unsigned line = 0; line < 8; ++line) {
        uint32_t words[4];
        std::memcpy(words,
                    warp.block.sharedMemory.access(
                        Access::Read, event, warp.clock,
                        swizzle(core + line * width, width), 16),
                    16);
        for (unsigned i = 0; i < perLine; ++i)
          fn(transposed ? i : line, k + (transposed ? line : i),
             decode(words[i / perWord] >> 32 / perWord * (i % perWord)));
      }
    }
  });
}

void Wgmma::takeShape(Statement &s) {
  depth = 2 * getTileDepth(aType) * (sparse ? 2 : 1);
  for (unsigned n = 8; n <= 256; n += aType.isFloat() || n < 32 ? 8 : 16)
    if (s.take("m64n" + std::to_string(n) + "k" + std::to_string(depth)))
      columns = n;
  if (!columns)
    s.reject("the shape does not suit the type of A");
}

Wgmma::Wgmma(Statement &s) {
  sparse = s.take("sp");
  resultType = s.takeType();
  aType = takeFactorType(s);
  bType = takeFactorType(s);
  checkProductTypes(s, aType, bType, resultType);
  takeShape(s);
  saturate = !aType.isFloat() && s.take("satfinite");

  d = s.takeResults(kTileRows * columns * resultType.bits / 32 / kWarpSize);
  if (s.nextIs(Operand::Vector))
    a = s.takeSources(4);
  else
    aDescriptor = s.takeSource();
  bDescriptor = s.takeSource();
  if (sparse) {
    metadata = s.takeSource();
    selector = takeSelector(s, aType, depth);
  }
  accumulates = s.takeCondition();
  for (unsigned i = 0; i < 2 && aType.isFloat(); ++i) {
    int64_t sign = s.takeImmediate();
    if (sign != 1 && sign != -1)
      s.reject("the scale of A or B must be 1 or -1");
    negate ^= sign < 0;
  }
  if (aType.bits == 16) {
    aTransposed = a.empty() && s.takeImmediate();
    bTransposed = s.takeImmediate();
  }
}

static Warpgroup &getWarpgroup(Warp &warp, LaneMask lanes) {
  checkWholeWarp(lanes);
  unsigned index = warp.index / kWarpsPerGroup;
  if (index >= warp.block.warps.size() / kWarpsPerGroup)
    fail(Status::IllegalInstruction,
         "wgmma needs all four warps of a warpgroup");
  return warp.block.warpgroups[index];
}

void Wgmma::operator()(Warp &warp, LaneMask lanes) const {
  Warpgroup &warpgroup = getWarpgroup(warp, lanes);
  Counts &counts = warp.grid.device.counts;
  ++(sparse ? counts.sparseWgmma : counts.wgmma);
  warp.wgmmas.issue(warp, d, columns, a, metadata);
  Time time = warp.wgmmas.numCommitted + 1;
  Warpgroup::Group &group = warpgroup.getGroup(time);
  if (!group.event)
    group.event = warp.addEvent(Event::Wgmma, warpgroup.agent, time);
  warp.release(group.issued);

  TileProduct product(aType, depth, sparse);
  product.readA(warp, a);
  for (unsigned row = 0; row < kTileRows && a.empty(); row += 8)
    SharedMatrix(warp, aDescriptor, aType, aTransposed)
        .read(warp, group.event, warp.index % kWarpsPerGroup * kTileRows + row,
              product.storedDepth, [&](unsigned i, unsigned k, float value) {
                product.a[row + i][k] = value;
              });
  if (negate)
    for (auto &row : product.a)
      for (float &value : std::span(row, product.storedDepth))
        value = -value;
  if (metadata)
    product.readMetadata(warp, *metadata, selector,
                         Metadata::OrderedOrZeroFilled);

  SharedMatrix b(warp, bDescriptor, bType, bTransposed);
  bool adds = warp.test(accumulates) & 1;
  size_t perTile = d.size() * kTileColumns / columns;
  for (unsigned tile = 0; tile < columns / kTileColumns; ++tile) {
    TileProduct::Columns right;
    b.read(warp, group.event, tile * kTileColumns, depth,
           [&](unsigned i, unsigned k, float value) { right[k][i] = value; });
    std::span sums = std::span(d).subspan(tile * perTile, perTile);
    product.accumulate(warp, right, resultType, sums.first(adds ? perTile : 0),
                       sums, saturate);
  }
}

static void commitGroup(Warp &warp, LaneMask lanes) {
  ++getWarpgroup(warp, lanes).getGroup(++warp.wgmmas.numCommitted).numCommits;
}

static void awaitGroups(Warp &warp, LaneMask lanes, uint64_t numPending) {
  Warpgroup &warpgroup = getWarpgroup(warp, lanes);
  if (warp.wgmmas.numCommitted <= numPending)
    return;
  Time time = warp.wgmmas.numCommitted - numPending;
  warp.wgmmas.complete(warp, time);
  warp.waitFor("the rest of its warpgroup", [&warp, &warpgroup, time] {
    if (warpgroup.getGroup(time).numCommits < kWarpsPerGroup)
      return false;
    for (Time next = warp.clock.get(warpgroup.agent) + 1; next <= time; ++next)
      warp.clock.join(warpgroup.getGroup(next).issued);
    warp.clock.advance(warpgroup.agent, time);
    return true;
  });
}

/// A warp that asks for more registers waits until others have given them up.
static Action decodeRegisterLimit(Statement &s) {
  s.takeWarpAligned();
  s.requireOneOf({"u32"});
  s.requireOneOf({"inc", "dec"});
  uint64_t count = s.takeImmediate();
  if (count < 24 || count > 256 || count % 8)
    s.reject("the count must be a multiple of 8 from 24 to 256");
  return [=](Warp &warp, LaneMask) {
    // ptxas ignores the instruction if it cannot tell the count at entry.
    if (!warp.maxRegisters)
      return;
    warp.waitFor("registers", [&warp, count] {
      int64_t missing = count - warp.maxRegisters;
      if (missing > warp.block.spareRegisters)
        return false;
      warp.block.spareRegisters -= missing;
      warp.maxRegisters = count;
      return true;
    });
  };
}

Action decodeWarpgroup(Statement &s) {
  if (s.is("setmaxnreg"))
    return decodeRegisterLimit(s);
  if (!s.is("wgmma"))
    return {};
  s.takeWarpAligned();
  if (s.take("fence"))
    return [](Warp &warp, LaneMask) { warp.wgmmas.fence(); };
  if (s.take("commit_group"))
    return commitGroup;
  if (s.take("wait_group"))
    return [pending = s.takeImmediate()](Warp &warp, LaneMask lanes) {
      awaitGroups(warp, lanes, pending);
    };
  s.requireOneOf({"mma_async"});
  return Wgmma(s);
}

} // namespace sparse_opt::emulator
