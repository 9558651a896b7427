//===- MemoryAccess.h - Checked accesses to every state space ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_MEMORYACCESS_H
#define SPARSE_OPT_LIB_EMULATOR_MEMORYACCESS_H

#include "Machine.h"
#include "Statement.h"

namespace sparse_opt::emulator {

/// `Cluster` is shared memory in any block of the cluster.
enum class Space { Shared, Local, Parameter, Global, Generic, Cluster };

/// Generic addresses show each of the spaces before `Global` in a window of
/// this size, after an empty one. Allocations lie above them all.
inline constexpr uint64_t kWindowSize = uint64_t(1) << 32;
/// The bits of a shared address from this one on are 0 for the block's own
/// memory, or else one more than the rank of a block.
inline constexpr unsigned kRankShift = 24;

Space takeSpace(Statement &s);

/// The memory-consistency qualifiers of an access or a fence.
struct Semantics {
  /// Takes them, with the hints on caching, which change no result.
  static Semantics take(Statement &s);

  /// Whether it may race with other strong accesses.
  bool strong = false;
  bool acquires = false, releases = false;
  /// Whether its scope reaches beyond the cluster.
  bool spansDevice = true;
};

/// Takes `.L2::cache_hint` and its operand, which is the last one.
void dropCachePolicy(Statement &s);

void checkAlignment(uint64_t address, unsigned size);

/// The two halves of a fence.
void fenceAcquire(Warp &warp, bool spansDevice);
void fenceRelease(Warp &warp, bool spansDevice);

/// Checks and counts an access to global memory that is part of `event`.
uint8_t *accessGlobal(Warp &warp, Access kind, EventId event, uint64_t address,
                      unsigned size);

/// A place in the shared memory of a block.
struct SharedPointer {
  uint8_t *access(Warp &warp, Access kind, EventId event, unsigned size) const {
    return block->sharedMemory.access(kind, event, warp.clock, offset, size);
  }

  Block *block;
  uint32_t offset;
};

/// The memory operand of an instruction.
struct Reference {
  uint64_t getAddress(Warp &warp, unsigned lane) const {
    return warp[address.base][lane] + address.offset;
  }
  /// For an operand that must be in shared memory.
  SharedPointer getShared(Warp &warp, unsigned lane) const;

  /// Checks one lane's access, and returns the bytes.
  uint8_t *accessLane(Warp &warp, unsigned lane, Access kind,
                      EventId event) const;
  /// Counts the bank conflicts of an access by `lanes`.
  void countConflicts(Warp &warp, LaneMask lanes) const;

  /// Calls `fn(lane, bytes)` for each of `lanes`, having checked the access.
  template <typename Fn>
  void access(Warp &warp, LaneMask lanes, Access kind, Fn fn,
              Event::Kind eventKind = Event::Plain) const {
    countConflicts(warp, lanes);
    EventId event = warp.getEvent(eventKind);
    warp.forEachLane(lanes, [&](unsigned lane) {
      fn(lane, accessLane(warp, lane, kind, event));
    });
  }

  Space space;
  Address address;
  /// The bytes per lane, and so the alignment.
  unsigned size;
};

/// Finds the initialised mbarrier at `pointer`.
MBarrier &getMBarrier(Warp &warp, SharedPointer pointer);
/// Counts `arrivals`, and changes the number of bytes that are expected.
void signal(Warp &warp, MBarrier &barrier, int64_t arrivals, int64_t bytes);

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_MEMORYACCESS_H
