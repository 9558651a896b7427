//===- AsyncCopyOps.cpp - cp.async, bulk and tensor copies ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The bytes move at once, but any access to them faults until the wait that
// covers the copy. That is the same as completing at the last moment.
//
//===----------------------------------------------------------------------===//

#include "MemoryAccess.h"
#include "TensorMap.h"
#include "TileProduct.h"

#include <cstring>

namespace sparse_opt::emulator {

/// Starts a copy that `groups` will complete.
static EventId startCopy(Warp &warp, unsigned lane, CopyGroups &groups,
                         Event::Kind kind) {
  EventId event = warp.addEvent(kind, warp.agent, Event::kInFlight);
  groups.add(lane, event);
  return event;
}

/// Completes the committed copies of `lanes`, but for their newest groups.
static void awaitCopies(Warp &warp, LaneMask lanes, CopyGroups &groups,
                        uint32_t numPendingGroups) {
  std::erase_if(groups.copies, [&](CopyGroups::Copy copy) {
    if (!(lanes >> copy.lane & 1) ||
        groups.numCommitted[copy.lane] - copy.group <= numPendingGroups)
      return false;
    warp.cluster.history[copy.event].time = warp.clock.get(warp.agent);
    return true;
  });
}

//===----------------------------------------------------------------------===//
// cp.async
//===----------------------------------------------------------------------===//

/// Hands the thread's copies to an mbarrier, whose phase now completes them.
static Action decodeCopyArrival(Statement &s) {
  s.requireOneOf({"arrive"});
  s.requireOneOf({"b64"});
  bool counts = s.take("noinc");
  Space space = takeSpace(s);
  Reference operand{space, s.takeAddress(), 8};
  return [=](Warp &warp, LaneMask lanes) {
    warp.forEachLane(lanes, [&](unsigned lane) {
      MBarrier &barrier = getMBarrier(warp, operand.getShared(warp, lane));
      std::erase_if(warp.copies.copies, [&](CopyGroups::Copy copy) {
        if (copy.lane != lane)
          return false;
        Event &event = warp.cluster.history[copy.event];
        event.agent = barrier.agent;
        event.time = barrier.phase + 1;
        return true;
      });
      if (counts)
        signal(warp, barrier, 1, 0);
    });
  };
}

static Action decodeThreadCopy(Statement &s) {
  if (s.take("mbarrier"))
    return decodeCopyArrival(s);
  if (s.take("commit_group"))
    return [](Warp &warp, LaneMask lanes) { warp.copies.commit(lanes); };
  if (s.take("wait_group"))
    return [pending = s.takeImmediate()](Warp &warp, LaneMask lanes) {
      awaitCopies(warp, lanes, warp.copies, pending);
    };
  if (s.take("wait_all"))
    return [](Warp &warp, LaneMask lanes) {
      warp.copies.commit(lanes);
      awaitCopies(warp, lanes, warp.copies, 0);
    };

  bool bypassesL1 = s.requireOneOf({"ca", "cg"});
  s.requireOneOf({"shared", "shared::cta"});
  s.requireOneOf({"global"});
  s.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  dropCachePolicy(s);
  Address to = s.takeAddress(), from = s.takeAddress();
  uint64_t size = s.takeImmediate();
  if (size != 16 && (bypassesL1 || (size != 4 && size != 8)))
    s.reject("cannot copy ", size, " bytes");
  // The last operand is a number of bytes, or a predicate to read none.
  std::optional<Condition> ignoreSource;
  std::optional<Slot> sourceSize;
  if (s.nextIsPredicate())
    ignoreSource = s.takeCondition();
  else if (s.hasOperand())
    sourceSize = s.takeSource();

  Reference target{Space::Shared, to, unsigned(size)};
  return [=](Warp &warp, LaneMask lanes) {
    LaneMask ignored = ignoreSource ? warp.test(*ignoreSource) : 0;
    target.countConflicts(warp, lanes);
    warp.forEachLane(lanes, [&](unsigned lane) {
      EventId event = startCopy(warp, lane, warp.copies, Event::Copy);
      uint8_t *bytes = target.accessLane(warp, lane, Access::Write, event);
      uint32_t numRead = ignored >> lane & 1 ? 0
                         : sourceSize        ? warp[*sourceSize][lane]
                                             : size;
      if (numRead > size)
        fail(Status::IllegalInstruction, "cp.async reads ", numRead,
             " bytes for a copy of ", size);
      std::memset(bytes, 0, size);
      if (!numRead)
        return;
      uint64_t source = warp[from.base][lane] + from.offset;
      checkAlignment(source, size);
      std::memcpy(bytes,
                  accessGlobal(warp, Access::Read, event, source, numRead),
                  numRead);
    });
  };
}

//===----------------------------------------------------------------------===//
// cp.async.bulk
//===----------------------------------------------------------------------===//

namespace {

/// A box of a tensor. A plain range of global memory is a box of one row.
struct Box {
  /// Calls `fn(offset, address, size)` for the part of each row that is inside
  /// the tensor. `offset` counts the bytes of the box.
  template <typename Fn>
  void forEachRow(Fn fn) const;

  TensorMap map;
  int64_t origin[kMaxTensorRank];
  uint32_t rowBytes, numRows;
};

class BulkCopy {
public:
  explicit BulkCopy(Statement &s);
  void operator()(Warp &warp, LaneMask lanes) const;

private:
  void takeFarOperand(Statement &s, Space space);
  TensorMap readMap(Warp &warp, unsigned lane) const;
  Box getBox(Warp &warp, unsigned lane) const;
  void load(Warp &warp, unsigned lane) const;
  void store(Warp &warp, unsigned lane) const;

  bool isStore;
  /// 0 if the copy has no tensor map.
  unsigned rank = 0;
  /// `near` is in shared memory, and is the target unless this is a store.
  Reference near, far, barrier;
  std::vector<Slot> coordinates;
  Slot size = 0;
  std::optional<Slot> multicastMask;
};

} // namespace

template <typename Fn>
void Box::forEachRow(Fn fn) const {
  int64_t start = origin[0] * map.strides[0];
  int64_t begin = std::max<int64_t>(start, 0);
  int64_t end =
      std::min<int64_t>(start + rowBytes, map.sizes[0] * map.strides[0]);
  for (uint32_t row = 0; row < numRows && begin < end; ++row) {
    uint64_t address = map.address + begin;
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < map.rank; ++axis) {
      uint64_t at = origin[axis] + rest % map.counts[axis] * map.steps[axis];
      rest /= map.counts[axis];
      inside &= at < map.sizes[axis];
      address += at * map.strides[axis];
    }
    if (inside)
      fn(row * rowBytes + begin - start, address, end - begin);
  }
}

static unsigned takeTensorRank(Statement &s) {
  if (!s.take("tensor"))
    return 0;
  s.take("tile");
  return 1 + s.requireOneOf({"1d", "2d", "3d", "4d", "5d"});
}

void BulkCopy::takeFarOperand(Statement &s, Space space) {
  if (!rank) {
    far = {space, s.takeAddress(), 16};
    return;
  }
  far = {Space::Generic, {}, TensorMap::kAlignment};
  std::tie(far.address, coordinates) = s.takeTensorAddress(rank);
}

BulkCopy::BulkCopy(Statement &s) : rank(takeTensorRank(s)) {
  unsigned alignment = rank ? 128 : 16;
  isStore = s.requireOneOf({"mbarrier::complete_tx::bytes", "bulk_group"});
  dropCachePolicy(s);
  if (isStore) {
    s.requireOneOf({"global"});
    s.requireOneOf({"shared::cta"});
    takeFarOperand(s, Space::Global);
    near = {Space::Shared, s.takeAddress(), alignment};
  } else {
    Space space = s.requireOneOf({"shared::cluster", "shared::cta"})
                      ? Space::Shared
                      : Space::Cluster;
    near = {space, s.takeAddress(), alignment};
    takeFarOperand(s, takeSpace(s));
  }
  if (!rank)
    size = s.takeSource();
  if (isStore)
    return;
  barrier = {near.space, s.takeAddress(), 8};
  if (s.take("multicast::cluster"))
    multicastMask = s.takeSource();
}

TensorMap BulkCopy::readMap(Warp &warp, unsigned lane) const {
  // Reading the map is no traffic of the kernel's data.
  uint64_t bytesRead = warp.grid.device.counts.globalBytesRead;
  uint8_t bytes[TensorMap::kSize];
  Reference half = far;
  for (unsigned at = 0; at < sizeof(bytes); at += half.size) {
    std::memcpy(
        bytes + at,
        half.accessLane(warp, lane, Access::Read, warp.getEvent(Event::Plain)),
        half.size);
    half.address.offset += half.size;
  }
  warp.grid.device.counts.globalBytesRead = bytesRead;

  TensorMap map;
  std::memcpy(&map, bytes, sizeof(map));
  uint64_t window = far.getAddress(warp, lane) / kWindowSize - 1;
  if (map.magic != TensorMap::kMagic || window < uint64_t(Space::Parameter))
    fail(Status::IllegalInstruction, "the operand is not a tensor map in a ",
         "__grid_constant__ parameter or in global memory");
  if (map.rank != rank)
    fail(Status::IllegalInstruction, "the tensor map has rank ",
         unsigned(map.rank), ", not ", rank);
  return map;
}

Box BulkCopy::getBox(Warp &warp, unsigned lane) const {
  Box box = {.numRows = 1};
  TensorMap &map = box.map;
  if (!rank) {
    box.rowBytes = warp[size][lane];
    if (box.rowBytes % 16 || box.rowBytes > kSharedBytesPerMultiprocessor)
      fail(Status::IllegalInstruction, "a bulk copy cannot move ", box.rowBytes,
           " bytes: it needs a multiple of 16 that fits in shared memory");
    map = {far.getAddress(warp, lane), {box.rowBytes}, {1}};
    map.swizzleWidth = 16;
    checkAlignment(map.address, 16);
    return box;
  }

  map = readMap(warp, lane);
  for (unsigned axis = 0; axis < rank; ++axis) {
    box.origin[axis] = int32_t(warp[coordinates[axis]][lane]);
    if (isStore && box.origin[axis] < 0)
      fail(Status::IllegalInstruction, "a store's coordinate is negative");
    box.numRows *= axis ? map.counts[axis] : 1;
  }
  box.rowBytes = map.counts[0] * map.strides[0];
  if (box.origin[0] * map.strides[0] % 16)
    fail(Status::IllegalInstruction, "the box starts at coordinate ",
         box.origin[0], ", which is not a multiple of 16 bytes");
  if (map.swizzleWidth > 16 && box.rowBytes != map.swizzleWidth)
    fail(Status::IllegalInstruction,
         "a box that is narrower than its swizzle is not emulated");
  return box;
}

/// Calls `fn(offset, bytes)` for each 16 bytes of a box in shared memory.
template <typename Fn>
static void forEachLine(Warp &warp, SharedPointer start, const Box &box,
                        Access kind, EventId event, Fn fn) {
  for (uint32_t offset = 0; offset < box.rowBytes * box.numRows; offset += 16) {
    SharedPointer line{start.block,
                       swizzle(start.offset + offset, box.map.swizzleWidth)};
    fn(offset, line.access(warp, kind, event, 16));
  }
}

/// Starts an asynchronous write to `target`, which `barrier` will complete.
static EventId startWrite(Warp &warp, Event::Kind kind, SharedPointer target,
                          const MBarrier &barrier) {
  EventId event = warp.addEvent(kind, barrier.agent, barrier.phase + 1);
  target.block->keepAliveFor(event);
  return event;
}

static void checkSameBlock(SharedPointer target, SharedPointer barrier) {
  if (target.block != barrier.block)
    fail(Status::IllegalAddress, "the mbarrier must be in the target's block");
}

void BulkCopy::load(Warp &warp, unsigned lane) const {
  Box box = getBox(warp, lane);
  uint32_t numBytes = box.rowBytes * box.numRows;
  std::vector<uint32_t> words(numBytes / 4, box.map.filler);
  auto *data = reinterpret_cast<uint8_t *>(words.data());
  if (far.space != Space::Shared)
    box.forEachRow([&](uint32_t offset, uint64_t address, uint32_t count) {
      std::memcpy(data + offset,
                  accessGlobal(warp, Access::Read, warp.getEvent(Event::Plain),
                               address, count),
                  count);
    });
  if (box.map.roundsToTF32)
    for (uint32_t &word : words)
      word = roundToTF32(word);

  SharedPointer target = near.getShared(warp, lane);
  SharedPointer signalled = barrier.getShared(warp, lane);
  checkSameBlock(target, signalled);
  uint32_t ranks = multicastMask ? uint16_t(warp[*multicastMask][lane])
                                 : 1 << target.block->rank;
  if (!ranks || ranks >> warp.cluster.blocks.size())
    fail(Status::IllegalInstruction, "the multicast mask ", Hex{ranks},
         " does not suit a cluster of ", warp.cluster.blocks.size(), " blocks");
  forEachBit(ranks, [&](unsigned blockRank) {
    target.block = signalled.block = &warp.cluster.blocks[blockRank];
    MBarrier &mbarrier = getMBarrier(warp, signalled);
    EventId event = startWrite(warp, Event::BulkCopy, target, mbarrier);
    if (far.space == Space::Shared) {
      warp.block.keepAliveFor(event);
      std::memcpy(
          data,
          far.getShared(warp, lane).access(warp, Access::Read, event, numBytes),
          numBytes);
    }
    forEachLine(warp, target, box, Access::Write, event,
                [&](uint32_t offset, uint8_t *line) {
                  std::memcpy(line, data + offset, 16);
                });
    // The instruction's own visit to another block ends with the copy.
    if (target.block != &warp.block)
      target.block->visitors.erase(warp.agent);
    signal(warp, mbarrier, 0, -int64_t(numBytes));
  });
}

void BulkCopy::store(Warp &warp, unsigned lane) const {
  Box box = getBox(warp, lane);
  std::vector<uint8_t> data(box.rowBytes * box.numRows);
  forEachLine(warp, near.getShared(warp, lane), box, Access::Read,
              startCopy(warp, lane, warp.bulkReads, Event::BulkCopy),
              [&](uint32_t offset, uint8_t *line) {
                std::memcpy(&data[offset], line, 16);
              });
  EventId event = startCopy(warp, lane, warp.bulkWrites, Event::BulkCopy);
  box.forEachRow([&](uint32_t offset, uint64_t address, uint32_t count) {
    std::memcpy(accessGlobal(warp, Access::Write, event, address, count),
                &data[offset], count);
  });
}

void BulkCopy::operator()(Warp &warp, LaneMask lanes) const {
  warp.forEachLane(lanes, [&](unsigned lane) {
    isStore ? store(warp, lane) : load(warp, lane);
  });
}

static Action decodeBulkPrefetch(Statement &s) {
  s.requireOneOf({"L2"});
  s.requireOneOf({"global"});
  dropCachePolicy(s);
  if (unsigned rank = takeTensorRank(s)) {
    s.takeTensorAddress(rank);
  } else {
    s.takeAddress();
    s.takeSource();
  }
  return [](Warp &, LaneMask) {};
}

static Action decodeBulkCopy(Statement &s) {
  if (s.take("commit_group"))
    return [](Warp &warp, LaneMask lanes) {
      warp.bulkReads.commit(lanes);
      warp.bulkWrites.commit(lanes);
    };
  if (s.take("wait_group"))
    return [onlyReads = s.take("read"),
            pending = s.takeImmediate()](Warp &warp, LaneMask lanes) {
      awaitCopies(warp, lanes, warp.bulkReads, pending);
      if (!onlyReads)
        awaitCopies(warp, lanes, warp.bulkWrites, pending);
    };
  if (s.take("prefetch"))
    return decodeBulkPrefetch(s);
  return BulkCopy(s);
}

static Action decodeAsyncStore(Statement &s) {
  s.take("weak");
  s.requireOneOf({"mbarrier::complete_tx::bytes"});
  Space space = takeSpace(s);
  unsigned count = s.take("v4") ? 4 : s.take("v2") ? 2 : 1;
  Type type = s.takeType();
  unsigned size = type.getBytes();
  if (size < 4 || count * size > 16)
    s.reject("it stores 4 to 16 bytes, in elements of 4 or 8");
  Reference to{space, s.takeAddress(), count * size};
  std::vector<Slot> sources = s.takeSources(count, type);
  Reference barrier{space, s.takeAddress(), 8};
  return [=](Warp &warp, LaneMask lanes) {
    warp.forEachLane(lanes, [&](unsigned lane) {
      SharedPointer target = to.getShared(warp, lane);
      SharedPointer signalled = barrier.getShared(warp, lane);
      checkSameBlock(target, signalled);
      MBarrier &mbarrier = getMBarrier(warp, signalled);
      EventId event = startWrite(warp, Event::Copy, target, mbarrier);
      uint8_t *bytes = target.access(warp, Access::Write, event, to.size);
      for (unsigned i = 0; i < count; ++i)
        std::memcpy(bytes + i * size, &warp[sources[i]][lane], size);
      warp.release(mbarrier.arrived);
      signal(warp, mbarrier, 0, -int64_t(to.size));
    });
  };
}

Action decodeAsyncCopy(Statement &s) {
  if (s.is("st") && s.take("async"))
    return decodeAsyncStore(s);
  if (!s.is("cp"))
    return {};
  s.requireOneOf({"async"});
  return s.take("bulk") ? decodeBulkCopy(s) : decodeThreadCopy(s);
}

} // namespace sparse_opt::emulator
