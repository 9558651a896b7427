//===- MemoryOps.cpp - Moves, loads, stores and copies --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Statement.h"

#include <cstring>

namespace sparse_opt::emulator {

/// Generic addresses show each of the spaces before `Global` in a window of
/// this size, after an empty one. Allocations lie above them all.
static constexpr uint64_t kWindowSize = uint64_t(1) << 32;

namespace {

enum class Space { Shared, Local, Parameter, Global, Generic };

/// The memory operand of an instruction.
struct Reference {
  /// Calls `fn(lane, bytes)` for each of `lanes`, having checked the access.
  template <typename Fn>
  void access(Warp &warp, LaneMask lanes, Access kind, Fn fn) const;

  Space space;
  Address address;
  /// The bytes per lane, and so the alignment.
  unsigned size;
};

} // namespace

static uint64_t getWindow(Space space) {
  return space < Space::Global ? (unsigned(space) + 1) * kWindowSize : 0;
}

static Space takeSpace(Statement &s) {
  if (s.take("shared::cta"))
    return Space::Shared;
  if (s.take("const"))
    return Space::Global;
  std::optional<unsigned> space =
      s.takeOneOf({"shared", "local", "param", "global"});
  return space ? Space(*space) : Space::Generic;
}

/// Caching does not change results, and warps take turns, so every access is
/// already sequentially consistent.
static void dropHints(Statement &s) {
  s.takeOneOf({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
  s.takeOneOf({"cta", "gpu", "sys"});
  s.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  s.takeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
               "L1::evict_last", "L1::no_allocate"});
  s.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  s.take("nc");
}

static void checkAlignment(uint64_t address, unsigned size) {
  if (address & (size - 1))
    fail(Status::MisalignedAddress, "misaligned access of ", size, " bytes at ",
         Hex{address});
}

static uint8_t *accessGlobal(Device &device, Access kind, uint64_t address,
                             unsigned size) {
  const uint8_t *bytes = nullptr;
  if (kind != Access::Write) {
    device.counts.globalBytesRead += size;
    bytes = device.memory.read(address, size);
  }
  if (kind == Access::Read)
    return const_cast<uint8_t *>(bytes);
  device.counts.globalBytesWritten += size;
  return device.memory.write(address, size);
}

static uint8_t *accessLane(Warp &warp, unsigned lane, Space space, Access kind,
                           uint64_t address, unsigned size) {
  checkAlignment(address, size);
  Block &block = warp.block;
  if (space == Space::Shared)
    return block.sharedMemory.access(kind, warp.index, address, size);
  if (space == Space::Global)
    return accessGlobal(block.device, kind, address, size);

  bool isLocal = space == Space::Local;
  size_t limit =
      isLocal ? block.launch.kernel.localBytes : block.launch.parameters.size();
  if (address + size > limit)
    fail(Status::IllegalAddress, "out-of-bounds ",
         isLocal ? "local" : "parameter", " access of ", size,
         " bytes at offset ", int32_t(address), " of ", limit, " bytes");
  if (isLocal)
    return &warp.localMemory[lane * limit + address];
  if (kind != Access::Read)
    fail(Status::IllegalAddress, "write to a kernel parameter");
  return &block.launch.parameters[address];
}

template <typename Fn>
void Reference::access(Warp &warp, LaneMask lanes, Access kind, Fn fn) const {
  Lanes addresses;
  LaneMask sharedLanes = 0;
  warp.forEachLane(lanes, [&](unsigned lane) {
    uint64_t at = warp[address.base][lane] + address.offset;
    Space actual = space;
    if (space == Space::Generic)
      actual = Space(std::min(at / kWindowSize - 1, uint64_t(Space::Global)));
    addresses[lane] = actual == Space::Global ? at : at % kWindowSize;
    sharedLanes |= LaneMask(actual == Space::Shared) << lane;
    fn(lane, accessLane(warp, lane, actual, kind, addresses[lane], size));
  });
  if (sharedLanes)
    warp.block.device.counts.bankConflicts +=
        countBankConflicts(addresses, sharedLanes, size);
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
  dropHints(s);
  Space space = takeSpace(s);
  unsigned count = s.take("v4") ? 4 : s.take("v2") ? 2 : 1;
  Type type = takeStorableType(s);
  unsigned size = type.getBytes();
  if (count * size > 16)
    s.reject("an access moves at most 16 bytes");

  if (s.is("st")) {
    Reference target{space, s.takeAddress(), count * size};
    return
        [=, sources = s.takeSources(count, type)](Warp &warp, LaneMask lanes) {
          target.access(
              warp, lanes, Access::Write, [&](unsigned lane, uint8_t *bytes) {
                for (unsigned i = 0; i < count; ++i)
                  std::memcpy(bytes + i * size, &warp[sources[i]][lane], size);
              });
        };
  }
  std::vector<Slot> results = s.takeResults(count);
  Reference source{space, s.takeAddress(), count * size};
  return [=](Warp &warp, LaneMask lanes) {
    source.access(warp, lanes, Access::Read,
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
  dropHints(s);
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
  return [=](Warp &warp, LaneMask lanes) {
    target.access(
        warp, lanes, Access::Atomic, [&](unsigned lane, uint8_t *bytes) {
          uint64_t old = loadBytes(bytes, target.size);
          uint64_t updated =
              applyAtomic(op, type, old, warp[b][lane], warp[c][lane]);
          std::memcpy(bytes, &updated, target.size);
          warp[result][lane] = old;
        });
  };
}

static Action decodeAddressConversion(Statement &s) {
  bool fromGeneric = s.take("to");
  uint64_t window = getWindow(takeSpace(s));
  s.requireOneOf({"u64"});
  Slot result = s.takeResult(), source = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    warp.compute(result, lanes, [&](unsigned lane) {
      return warp[source][lane] + (fromGeneric ? -window : window);
    });
  };
}

static void commitCopies(Warp &warp, LaneMask lanes) {
  forEachBit(lanes, [&](unsigned lane) { ++warp.numCommittedGroups[lane]; });
}

/// Completes the committed copies of `lanes`, but for their newest groups.
static void awaitCopies(Warp &warp, LaneMask lanes, uint32_t numPendingGroups) {
  std::erase_if(warp.asyncCopies, [&](Warp::AsyncCopy copy) {
    if (!(lanes >> copy.lane & 1) ||
        warp.numCommittedGroups[copy.lane] - copy.group <= numPendingGroups)
      return false;
    warp.block.sharedMemory.access(Access::EndAsyncWrite, warp.index,
                                   copy.address, copy.size);
    return true;
  });
}

/// The bytes move at once, but any access to them faults until the wait that
/// covers the copy. That is the same as completing at the last moment.
static Action decodeAsyncCopy(Statement &s) {
  s.requireOneOf({"async"});
  if (s.take("commit_group"))
    return commitCopies;
  if (s.take("wait_group"))
    return [pending = s.takeImmediate()](Warp &warp, LaneMask lanes) {
      awaitCopies(warp, lanes, pending);
    };
  if (s.take("wait_all"))
    return [](Warp &warp, LaneMask lanes) {
      commitCopies(warp, lanes);
      awaitCopies(warp, lanes, 0);
    };

  bool bypassesL1 = s.requireOneOf({"ca", "cg"});
  s.requireOneOf({"shared", "shared::cta"});
  s.requireOneOf({"global"});
  dropHints(s);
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
    target.access(
        warp, lanes, Access::BeginAsyncWrite,
        [&](unsigned lane, uint8_t *bytes) {
          uint32_t numRead = ignored >> lane & 1 ? 0
                             : sourceSize        ? warp[*sourceSize][lane]
                                                 : size;
          if (numRead > size)
            fail(Status::IllegalInstruction, "cp.async reads ", numRead,
                 " bytes for a copy of ", size);
          std::memset(bytes, 0, size);
          if (numRead) {
            uint64_t source = warp[from.base][lane] + from.offset;
            checkAlignment(source, size);
            std::memcpy(
                bytes,
                accessGlobal(warp.block.device, Access::Read, source, numRead),
                numRead);
          }
          warp.asyncCopies.push_back({lane, warp.numCommittedGroups[lane],
                                      uint32_t(warp[to.base][lane] + to.offset),
                                      target.size});
        });
  };
}

/// Lane 8m + r points to row r of matrix m. Lane 4g + t receives the elements
/// 2t and 2t + 1 of row g of each matrix, or with `.trans` those of column g.
static Action decodeLoadMatrix(Statement &s) {
  s.takeWarpAligned();
  s.requireOneOf({"m8n8"});
  s.requireOneOf({"b16"});
  unsigned count = 1 << s.requireOneOf({"x1", "x2", "x4"});
  bool transpose = s.take("trans");
  Space space = takeSpace(s);
  std::vector<Slot> results = s.takeResults(count);
  Reference rows{space, s.takeAddress(), 16};
  return [=](Warp &warp, LaneMask lanes) {
    checkWholeWarp(lanes);
    uint16_t matrices[4][8][8];
    rows.access(warp, kAllLanes >> (kWarpSize - 8 * count), Access::Read,
                [&](unsigned lane, uint8_t *bytes) {
                  std::memcpy(matrices[lane / 8][lane % 8], bytes, 16);
                });
    for (unsigned m = 0; m < count; ++m)
      warp.compute(
          results[m], lanes, [&, &matrix = matrices[m]](unsigned lane) {
            unsigned g = lane / 4, k = lane % 4 * 2;
            return transpose ? matrix[k][g] | uint32_t(matrix[k + 1][g]) << 16
                             : matrix[g][k] | uint32_t(matrix[g][k + 1]) << 16;
          });
  };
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
  if (s.is("cp"))
    return decodeAsyncCopy(s);
  if (s.is("ldmatrix"))
    return decodeLoadMatrix(s);
  return {};
}

} // namespace sparse_opt::emulator
