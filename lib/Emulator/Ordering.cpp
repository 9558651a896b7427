//===- Ordering.cpp - What happens before what ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ordering.h"

namespace sparse_opt::emulator {

void Clock::join(const Clock &other) {
  if (other.entries.size() > entries.size())
    entries.resize(other.entries.size());
  for (size_t i = 0; i < other.entries.size(); ++i)
    entries[i] = {std::max(entries[i].complete, other.entries[i].complete),
                  std::max(entries[i].proxied, other.entries[i].proxied)};
}

void Clock::fenceProxy() {
  for (Entry &entry : entries)
    entry.proxied = entry.complete;
}

void History::reset(unsigned blocks) {
  events.assign(1, Event());
  numAgents = kNumFixedAgents;
  numBlocks = blocks;
}

std::string History::getWarpName(unsigned warp) const {
  std::string name = "warp " + std::to_string(warp % kMaxWarps);
  if (numBlocks > 1)
    name += " of cluster rank " + std::to_string(warp / kMaxWarps);
  return name;
}

std::string History::describeRace(const Event &later, const char *access,
                                  const Event &earlier,
                                  const char *earlierAccess) const {
  auto getInstruction = [](const Event &event) -> std::string {
    return event.kind == Event::Copy    ? "cp.async"
           : event.kind == Event::Wgmma ? "wgmma"
                                        : "cp.async.bulk";
  };
  std::string subject = access;
  if (later.isInAsyncProxy())
    subject += " by a " + getInstruction(later);
  if (earlier.time == Event::kInFlight || earlier.isInAsyncProxy())
    return subject + " while a " + getInstruction(earlier) + " of " +
           getWarpName(earlier.warp) + " is in flight";
  return "no barrier separates this " + subject +
         (later.isInAsyncProxy() ? " of " : " by ") + getWarpName(later.warp) +
         " from a " + earlierAccess + " by " + getWarpName(earlier.warp);
}

} // namespace sparse_opt::emulator
