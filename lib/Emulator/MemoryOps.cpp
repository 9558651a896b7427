//===- MemoryOps.cpp - Moves, loads, stores and atomics -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryAccess.h"

#include <cstring>
#include <utility>

namespace sparse_opt::emulator {

/// Does `reference.access`, and the ordering that `semantics` asks for. Warps
/// take turns, so the access itself is always sequentially consistent.
template <typename Fn>
static void accessInOrder(Warp &warp, LaneMask lanes,
                          const Reference &reference, Access kind,
                          Semantics semantics, Fn fn) {
  if (!semantics.strong)
    return reference.access(warp, lanes, kind, fn);

  Grid &grid = warp.grid;
  Cluster &cluster = warp.cluster;
  if (semantics.releases)
    fenceRelease(warp, semantics.spansDevice);
  if (kind != Access::Read) {
    cluster.flags.join(warp.fenced);
    for (uint32_t write : std::exchange(cluster.fencedWrites, {}))
      grid.writes[write].release = ++grid.numReleases;
  }

  uint64_t address = reference.getAddress(warp, std::countr_zero(lanes));
  uint64_t state = 0;
  bool changed = false;
  reference.access(
      warp, lanes, kind,
      [&](unsigned lane, uint8_t *bytes) {
        std::array<uint64_t, 2> before = {};
        std::memcpy(before.data(), bytes, reference.size);
        fn(lane, bytes);
        changed |= std::memcmp(before.data(), bytes, reference.size) != 0;
        state = state * 31 + before[0] + before[1];
      },
      Event::Strong);
  grid.numChanges += changed;
  if (kind == Access::Write)
    return;
  warp.observed.join(cluster.flags);
  warp.clock.advance(kObservedReleases, grid.numReleases);
  if (semantics.acquires)
    fenceAcquire(warp, semantics.spansDevice);
  if (!changed)
    warp.poll("a flag in memory", address, state);
}

static uint64_t loadBytes(const uint8_t *bytes, unsigned size) {
  auto load = [&](auto value) -> uint64_t {
    std::memcpy(&value, bytes, sizeof(value));
    return value;
  };
  return size == 4   ? load(uint32_t())
         : size == 2 ? load(uint16_t())
         : size == 8 ? load(uint64_t())
                     : *bytes;
}

static Type takeStorableType(Statement &s) {
  Type type = s.takeType();
  if (type == kPred)
    s.reject("predicates cannot be in memory");
  return type;
}

static Action decodeLoadOrStore(Statement &s) {
  Semantics semantics = Semantics::take(s);
  Space space = takeSpace(s);
  unsigned count = s.take("v4") ? 4 : s.take("v2") ? 2 : 1;
  Type type = takeStorableType(s);
  unsigned size = type.getBytes();
  if (count * size > 16)
    s.reject("an access moves at most 16 bytes");

  if (s.is("st")) {
    Reference target{space, s.takeAddress(), count * size};
    std::vector<Slot> sources = s.takeSources(count, type);
    dropCachePolicy(s);
    return [=](Warp &warp, LaneMask lanes) {
      accessInOrder(warp, lanes, target, Access::Write, semantics,
                    [&](unsigned lane, uint8_t *bytes) {
                      for (unsigned i = 0; i < count; ++i)
                        std::memcpy(bytes + i * size, &warp[sources[i]][lane],
                                    size);
                    });
    };
  }
  std::vector<Slot> results = s.takeResults(count);
  Reference source{space, s.takeAddress(), count * size};
  dropCachePolicy(s);
  return [=](Warp &warp, LaneMask lanes) {
    accessInOrder(warp, lanes, source, Access::Read, semantics,
                  [&](unsigned lane, uint8_t *bytes) {
                    for (unsigned i = 0; i < count; ++i) {
                      uint64_t value = loadBytes(bytes + i * size, size);
                      warp[results[i]][lane] =
                          type.isSigned() ? type.extend(value) : value;
                    }
                  });
  };
}

namespace {
enum class AtomicOp {
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Exchange,
  CompareAndSwap,
  Increment,
  Decrement
};
} // namespace

static uint64_t applyAtomic(AtomicOp op, Type type, uint64_t old, uint64_t b,
                            uint64_t c) {
  if (type.isFloat()) {
    uint64_t sum = 0;
    for (unsigned shift = 0; shift < type.bits * type.count; shift += type.bits)
      sum |= type.encode(type.decode(old >> shift) + type.decode(b >> shift))
             << shift;
    return sum;
  }
  b &= type.getMask();
  switch (op) {
  case AtomicOp::Add:
    return old + b;
  case AtomicOp::Min:
    return type.getOrder(old) < type.getOrder(b) ? old : b;
  case AtomicOp::Max:
    return type.getOrder(old) > type.getOrder(b) ? old : b;
  case AtomicOp::And:
    return old & b;
  case AtomicOp::Or:
    return old | b;
  case AtomicOp::Xor:
    return old ^ b;
  case AtomicOp::Exchange:
    return b;
  case AtomicOp::CompareAndSwap:
    return old == b ? c : old;
  case AtomicOp::Increment:
    return old >= b ? 0 : old + 1;
  case AtomicOp::Decrement:
    return old == 0 || old > b ? b : old - 1;
  }
  return old;
}

static Action decodeAtomic(Statement &s) {
  Semantics semantics = Semantics::take(s);
  semantics.strong = true;
  s.take("noftz");
  Space space = takeSpace(s);
  auto op = AtomicOp(s.requireOneOf(
      {"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"}));
  Type type = takeStorableType(s);
  if (type.isFloat() && op != AtomicOp::Add)
    s.reject("floating-point atomics can only add");
  Slot result = s.is("atom") ? s.takeResult() : kSink;
  Reference target{space, s.takeAddress(), type.getBytes()};
  Slot b = s.takeSource(type);
  Slot c = op == AtomicOp::CompareAndSwap ? s.takeSource(type) : b;
  dropCachePolicy(s);
  return [=](Warp &warp, LaneMask lanes) {
    accessInOrder(warp, lanes, target, Access::Atomic, semantics,
                  [&](unsigned lane, uint8_t *bytes) {
                    uint64_t old = loadBytes(bytes, target.size);
                    uint64_t updated = applyAtomic(op, type, old, warp[b][lane],
                                                   warp[c][lane]);
                    std::memcpy(bytes, &updated, target.size);
                    warp[result][lane] = old;
                  });
  };
}

static Action decodeAddressConversion(Statement &s) {
  bool fromGeneric = s.take("to");
  Space space = takeSpace(s);
  if (space == Space::Cluster)
    space = Space::Shared;
  uint64_t window =
      space < Space::Global ? (unsigned(space) + 1) * kWindowSize : 0;
  s.requireOneOf({"u64"});
  Slot result = s.takeResult(), source = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    warp.compute(result, lanes, [&](unsigned lane) {
      return warp[source][lane] + (fromGeneric ? -window : window);
    });
  };
}

static Action decodeMapAddress(Statement &s) {
  s.take("shared::cluster");
  s.requireOneOf({"u32", "u64"});
  Slot result = s.takeResult(), source = s.takeSource(), rank = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    warp.forEachLane(lanes, [&](unsigned lane) {
      uint32_t target = warp[rank][lane];
      if (target >= warp.cluster.blocks.size())
        fail(Status::IllegalAddress, "the cluster has no block of rank ",
             target);
      warp[result][lane] =
          (warp[source][lane] & ~(uint64_t(0xff) << kRankShift)) |
          (target + 1) << kRankShift;
    });
  };
}

using Matrix = uint16_t[8][8];

static void transpose(Matrix &matrix) {
  for (unsigned row = 0; row < 8; ++row)
    for (unsigned column = 0; column < row; ++column)
      std::swap(matrix[row][column], matrix[column][row]);
}

static uint8_t *getPair(Matrix &matrix, unsigned lane) {
  return reinterpret_cast<uint8_t *>(&matrix) + 4 * lane;
}

/// Lane 8m + r points to row r of matrix m. Lane 4g + t holds the elements 2t
/// and 2t + 1 of row g of each matrix, or with `.trans` those of column g.
static Action decodeMatrixAccess(Statement &s) {
  s.takeWarpAligned();
  s.requireOneOf({"m8n8"});
  s.requireOneOf({"b16"});
  unsigned count = 1 << s.requireOneOf({"x1", "x2", "x4"});
  LaneMask rowLanes = kAllLanes >> (kWarpSize - 8 * count);
  bool transposed = s.take("trans");
  Space space = takeSpace(s);

  if (s.is("stmatrix")) {
    Reference rows{space, s.takeAddress(), 16};
    return [=, sources = s.takeSources(count)](Warp &warp, LaneMask lanes) {
      checkWholeWarp(lanes);
      Matrix matrices[4];
      for (unsigned m = 0; m < count; ++m) {
        for (unsigned lane = 0; lane < kWarpSize; ++lane)
          std::memcpy(getPair(matrices[m], lane), &warp[sources[m]][lane], 4);
        if (transposed)
          transpose(matrices[m]);
      }
      rows.access(warp, rowLanes, Access::Write,
                  [&](unsigned lane, uint8_t *bytes) {
                    std::memcpy(bytes, matrices[lane / 8][lane % 8], 16);
                  });
    };
  }
  std::vector<Slot> results = s.takeResults(count);
  Reference rows{space, s.takeAddress(), 16};
  return [=](Warp &warp, LaneMask lanes) {
    checkWholeWarp(lanes);
    Matrix matrices[4];
    rows.access(warp, rowLanes, Access::Read,
                [&](unsigned lane, uint8_t *bytes) {
                  std::memcpy(matrices[lane / 8][lane % 8], bytes, 16);
                });
    for (unsigned m = 0; m < count; ++m) {
      if (transposed)
        transpose(matrices[m]);
      warp.compute(results[m], lanes, [&](unsigned lane) {
        return loadBytes(getPair(matrices[m], lane), 4);
      });
    }
  };
}

/// Instructions that only steer the caches.
static Action decodeCacheHint(Statement &s) {
  if (s.is("prefetch")) {
    takeSpace(s);
    s.requireOneOf(
        {"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
    s.takeAddress();
  } else {
    s.take("fractional");
    s.requireOneOf({"L2::evict_first", "L2::evict_last", "L2::evict_normal",
                    "L2::evict_unchanged"});
    s.requireOneOf({"b64"});
    s.takeResult();
    if (s.hasOperand())
      s.takeSource(kF32);
  }
  return [](Warp &, LaneMask) {};
}

Action decodeMove(Statement &s) {
  if (!s.is("mov"))
    return {};
  Type type = s.takeType();
  std::vector<Slot> results = s.takeResults(0);
  std::vector<Slot> sources = s.takeSources(results.size() > 1 ? 1 : 0, type);
  if (results.size() == 1 && sources.size() == 1)
    return
        [result = results[0], source = sources[0]](Warp &warp, LaneMask lanes) {
          warp.write(result, lanes, warp[source]);
        };

  Type part{Type::Bits,
            unsigned(type.bits / (results.size() * sources.size()))};
  if (part.bits < 8 || !std::has_single_bit(part.bits))
    s.reject("the vector does not fit the type");
  return [=](Warp &warp, LaneMask lanes) {
    Lanes whole = {};
    for (size_t i = 0; i < sources.size(); ++i) {
      uint64_t mask = sources.size() > 1 ? part.getMask() : type.getMask();
      const Lanes &source = warp[sources[i]];
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        whole[lane] |= (source[lane] & mask) << i * part.bits;
    }
    for (size_t i = 0; i < results.size(); ++i)
      warp.compute(results[i], lanes,
                   [&](unsigned lane) { return whole[lane] >> i * part.bits; });
  };
}

Action decodeMemory(Statement &s) {
  if (s.is("ld") || s.is("ldu") || s.is("st"))
    return decodeLoadOrStore(s);
  if (s.is("atom") || s.is("red"))
    return decodeAtomic(s);
  if (s.is("cvta"))
    return decodeAddressConversion(s);
  if (s.is("mapa"))
    return decodeMapAddress(s);
  if (s.is("ldmatrix") || s.is("stmatrix"))
    return decodeMatrixAccess(s);
  if (s.is("prefetch") || s.is("createpolicy"))
    return decodeCacheHint(s);
  return {};
}

} // namespace sparse_opt::emulator
