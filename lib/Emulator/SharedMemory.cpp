//===- SharedMemory.cpp - Race-checked shared memory ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"
#include "Fault.h"

#include <algorithm>

namespace sparse_opt::emulator {

void SharedMemory::reset(size_t size) {
  bytes.resize(size);
  cellSizes.assign(size / kLineSize + 1, kLineSize);
  cells.resize(cellSizes.size() * kLineSize);
  std::fill_n(cells.begin(), cellSizes.size(), Cell());
  lists.assign(1, List());
}

void SharedMemory::checkBounds(uint32_t address, unsigned size) const {
  if (size_t(address) + size > bytes.size())
    fail(Status::IllegalAddress, "out-of-bounds shared access of ", size,
         " bytes at offset ", int32_t(address), " of ", bytes.size(), " bytes");
}

void SharedMemory::split(uint32_t line, unsigned size) {
  for (uint32_t at = line * kLineSize; at < (line + 1) * kLineSize; at += size)
    getCell(at) = getCell(at & -cellSizes[line]);
  cellSizes[line] = size;
}

inline SharedMemory::ListId SharedMemory::prepend(ListId list, EventId event,
                                                  bool writes,
                                                  const Clock &clock) {
  for (ListId known : {list, lists[list].successor})
    if (lists[known].head == event && lists[known].headWrites == writes)
      return known;
  // What races with an earlier access of the same sort races with this one too.
  ListId tail = list;
  while (tail && lists[tail].headWrites == writes &&
         history[lists[tail].head].isBefore(clock) &&
         history[event].kind != Event::Strong)
    tail = lists[tail].tail;
  lists.push_back({event, tail, writes, writes || lists[tail].anyWrites});
  return lists[list].successor = lists.size() - 1;
}

[[noreturn, gnu::cold, gnu::noinline]] static void
reportRace(const History &history, uint32_t address, const Event &later,
           bool writes, const Event &earlier, bool earlierWrites) {
  fail(Status::LaunchFailed, "shared-memory race at offset ", address, ": ",
       history.describeRace(later, writes ? "write" : "read", earlier,
                            earlierWrites ? "write" : "read"));
}

[[gnu::always_inline]] inline void SharedMemory::update(Cell &cell, Access kind,
                                                        EventId id,
                                                        const Clock &clock,
                                                        uint32_t address) {
  const Event &event = history[id], &writer = history[cell.writer];
  bool writes = kind != Access::Read, isStrong = event.kind == Event::Strong;
  auto checkAfter = [&](const Event &earlier, bool earlierWrites) {
    bool areStrong = isStrong && earlier.kind == Event::Strong;
    if (!earlier.isBefore(clock) && !areStrong)
      reportRace(history, address, event, writes, earlier, earlierWrites);
  };

  if (!cell.writer && kind != Access::Write)
    fail(Status::LaunchFailed, "read of unwritten shared memory at offset ",
         address);
  if (writer.kind == Event::BarrierInit)
    fail(Status::LaunchFailed, "shared memory at offset ", address,
         " holds an mbarrier, which must be invalidated first");
  checkAfter(writer, /*earlierWrites=*/true);
  if (event.isInAsyncProxy() && !writer.isInAsyncProxy() &&
      writer.time > clock.getProxied(writer.agent))
    fail(Status::LaunchFailed, "no fence.proxy.async lies between this ",
         "instruction and an ordinary write to shared memory at offset ",
         address);
  for (ListId list = cell.users; list && (writes || lists[list].anyWrites);
       list = lists[list].tail)
    if (writes || lists[list].headWrites)
      checkAfter(history[lists[list].head], lists[list].headWrites);

  if (writes && (!isStrong || !cell.writer))
    cell = {id, 0};
  else
    cell.users = prepend(cell.users, id, writes, clock);
}

uint8_t *SharedMemory::access(Access kind, EventId event, const Clock &clock,
                              uint32_t address, unsigned size) {
  checkBounds(address, size);
  unsigned step = std::min(size, kLineSize);
  for (uint32_t start = address; start < address + size; start += step) {
    uint8_t &cellSize = cellSizes[start / kLineSize];
    if (step < cellSize)
      split(start / kLineSize, step);
    for (uint32_t at = start; at < start + step; at += cellSize)
      update(getCell(at), kind, event, clock, at);
    if (step == kLineSize && getCell(start).writer == event &&
        kind == Access::Write)
      cellSize = kLineSize;
  }
  return &bytes[address];
}

void SharedMemory::checkBarrier(const Clock &clock, uint32_t address) {
  checkBounds(address, 8);
  const Event &init =
      history[getCell(address & -cellSizes[address / kLineSize]).writer];
  if (init.kind != Event::BarrierInit)
    fail(Status::LaunchFailed, "there is no mbarrier at offset ", address);
  if (!init.isBefore(clock))
    fail(Status::LaunchFailed, "no barrier separates this use of the mbarrier ",
         "at offset ", address, " from its initialisation");
}

void SharedMemory::eraseBarrier(uint32_t address) {
  for (uint32_t at = address; at < address + 8; ++at)
    getCell(at) = {};
}

unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned size) {
  // A pass moves 128 bytes, so wide accesses take a part of the warp at a time.
  unsigned log2Width = std::countr_zero(std::max(size, 4u));
  unsigned lanesPerPass = 128 >> log2Width;
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kWarpSize; first += lanesPerPass) {
    uint32_t words[kWarpSize][kWarpSize];
    uint8_t numWords[kWarpSize] = {};
    uint8_t passes = 1;
    forEachBit(lanes & (kAllLanes >> (kWarpSize - lanesPerPass) << first),
               [&](unsigned lane) {
                 uint32_t word = addresses[lane] >> log2Width;
                 unsigned bank = word & (lanesPerPass - 1);
                 uint32_t *end = words[bank] + numWords[bank];
                 if (std::find(words[bank], end, word) != end)
                   return;
                 *end = word;
                 passes = std::max(passes, ++numWords[bank]);
               });
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace sparse_opt::emulator
