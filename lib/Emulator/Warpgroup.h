//===- Warpgroup.h - The wgmma operations in flight -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_WARPGROUP_H
#define SPARSE_OPT_LIB_EMULATOR_WARPGROUP_H

#include "Kernel.h"
#include "Ordering.h"

#include <deque>
#include <span>

namespace sparse_opt::emulator {

inline constexpr unsigned kWarpsPerGroup = 4;

/// An agent whose time is the number of wgmma groups that have completed. A
/// group completes for all four warps at once, after the last has committed it.
struct Warpgroup {
  struct Group {
    /// Its reads of shared memory.
    EventId event = 0;
    /// What the warps knew when they issued it.
    Clock issued;
    unsigned numCommits = 0;
  };

  /// The group that completes at `time`, counting from 1.
  Group &getGroup(Time time) {
    if (groups.size() < time)
      groups.resize(time);
    return groups[time - 1];
  }

  Agent agent = 0;
  std::vector<Group> groups;
};

/// Keeps a warp from touching the registers of a wgmma in flight. PTX registers
/// are virtual, so a `mov` is no access: it gives a value another name.
class WgmmaQueue {
public:
  void reset(size_t numSlots);
  bool isBusy() const { return lastIssued > numCompleted; }

  /// Checks and records the use of registers by any other instruction.
  void checkRegisters(const Instruction &instruction);

  void fence() { ++numFences; }
  /// Checks and records the registers of a wgmma with `columns` columns.
  void issue(Warp &warp, std::span<const Slot> sums, unsigned columns,
             std::span<const Slot> factors, std::optional<Slot> metadata);
  /// Completes the groups up to `time`.
  void complete(Warp &warp, Time time);

  Time numCommitted = 0;

private:
  struct Register {
    /// The group that produces its value, and the shape of that wgmma.
    Time group = 0;
    unsigned columns = 0;
    /// How many fences had run when another instruction produced its value.
    uint32_t numFences = 0;
  };
  /// A register that must keep its value until `group` completes.
  struct Input {
    Time group;
    Slot slot;
    Lanes value;
  };

  void checkComplete(Slot slot) const;

  std::vector<Register> registers;
  std::deque<Input> inputs;
  Time lastIssued = 0, numCompleted = 0;
  uint32_t numFences = 0;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_WARPGROUP_H
