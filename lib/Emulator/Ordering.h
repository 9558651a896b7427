//===- Ordering.h - What happens before what --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Races are found with vector clocks, so the order in which the warps happen to
// run does not matter. Whatever completes in steps is an agent with a time of
// its own: a warp, the phases of an mbarrier, the wgmma groups of a warpgroup.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_ORDERING_H
#define SPARSE_OPT_LIB_EMULATOR_ORDERING_H

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace sparse_opt::emulator {

inline constexpr unsigned kMaxWarps = 32;

using Agent = uint32_t;
using Time = uint32_t;

/// The entries of a clock that speak of work outside the cluster.
enum FixedAgent : Agent {
  /// The releases to the whole device that a strong read may have seen.
  kObservedReleases,
  /// Those of them that an acquire has followed.
  kAcquiredReleases,
  /// 1 after `griddepcontrol.wait`.
  kEarlierGrids,
  kNumFixedAgents
};

/// For each agent, the time up to which its work is known to be complete.
class Clock {
public:
  Time get(Agent agent) const {
    return agent < entries.size() ? entries[agent].complete : 0;
  }
  /// The time up to which the async proxy sees the agent's ordinary writes.
  Time getProxied(Agent agent) const {
    return agent < entries.size() ? entries[agent].proxied : 0;
  }

  void advance(Agent agent, Time time) {
    if (agent >= entries.size())
      entries.resize(agent + 1);
    entries[agent].complete = std::max(entries[agent].complete, time);
  }
  void join(const Clock &other);
  void fenceProxy();
  void clear() { entries.clear(); }

private:
  struct Entry {
    Time complete = 0, proxied = 0;
  };
  std::vector<Entry> entries;
};

/// Accesses to memory that complete together.
struct Event {
  enum Kind : uint8_t { Plain, Strong, Copy, BulkCopy, Wgmma, BarrierInit };
  /// The time of an event that its warp has yet to wait for.
  static constexpr Time kInFlight = ~Time(0);

  bool isBefore(const Clock &clock) const { return time <= clock.get(agent); }
  bool isInAsyncProxy() const { return kind == BulkCopy || kind == Wgmma; }

  Agent agent = 0;
  Time time = 0;
  Kind kind = Plain;
  /// The warp that started it, plus `kMaxWarps` times the rank of its block.
  uint16_t warp = 0;
  /// Marks the global bytes that it wrote, if it wrote any.
  uint32_t stamp = 0;
};

/// An index into a `History`. Event 0 is before everything.
using EventId = uint32_t;

/// The agents and events of one cluster.
class History {
public:
  void reset(unsigned blocks);

  Agent addAgent() { return numAgents++; }
  EventId add(Event event) {
    events.push_back(event);
    return events.size() - 1;
  }
  Event &operator[](EventId id) { return events[id]; }

  /// Says why `access` by `later` is not ordered after that by `earlier`.
  std::string describeRace(const Event &later, const char *access,
                           const Event &earlier,
                           const char *earlierAccess) const;

private:
  std::string getWarpName(unsigned warp) const;

  std::vector<Event> events;
  Agent numAgents = 0;
  unsigned numBlocks = 0;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_ORDERING_H
