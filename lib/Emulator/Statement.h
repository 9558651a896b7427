//===- Statement.h - An instruction being decoded ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_STATEMENT_H
#define SPARSE_OPT_LIB_EMULATOR_STATEMENT_H

#include "Fault.h"
#include "Kernel.h"
#include "Types.h"

#include <map>

namespace sparse_opt::emulator {

/// An operand as written, with its names resolved.
struct Operand {
  enum Kind { Register, Symbol, Integer, Real, Vector, Pair, Address, Label };

  Kind kind;
  /// For a register, or a symbol: a variable's address or a special register.
  Slot slot = 0;
  bool negated = false;
  /// An integer, the bits of a real, or the offset of an address.
  uint64_t value = 0;
  /// The type of a register, or of a real's bits.
  Type type = kF64;
  /// The parts of `{a, b}` or `a|b`, or the base and coordinates of an address.
  std::vector<Operand> elements;

  /// The bits of a literal that is used as the type `use`.
  uint64_t getBits(Type use) const;
};

struct Address {
  Slot base;
  uint64_t offset;
};

/// Gives each distinct immediate of a kernel one slot.
class ConstantPool {
public:
  explicit ConstantPool(Kernel &kernel) : kernel(kernel) {}
  Slot get(uint64_t value);

private:
  Kernel &kernel;
  std::map<uint64_t, Slot> slots;
};

/// A parsed instruction. A decoder takes the modifiers that it understands, and
/// the operands from left to right. Whatever it leaves is an error, so nothing
/// is ignored by accident.
class Statement {
public:
  Statement(std::string_view mnemonic, std::vector<Operand> operands,
            ConstantPool &constants);

  /// Fills in what `instruction` does.
  void decode(Instruction &instruction);

  bool is(std::string_view name) const { return opcode == name; }
  /// Whether the last type modifier is a floating-point one.
  bool isOnFloats() const;

  bool take(std::string_view modifier);
  /// Takes the first of `choices` that is present, and returns its position.
  std::optional<unsigned>
  takeOneOf(std::initializer_list<std::string_view> choices);
  unsigned requireOneOf(std::initializer_list<std::string_view> choices);
  unsigned takeLeftmostOf(std::initializer_list<std::string_view> choices);
  /// Takes the leftmost type modifier.
  Type takeType();

  bool hasOperand() const { return nextOperand < operands.size(); }
  bool nextIs(Operand::Kind kind) const {
    return hasOperand() && operands[nextOperand].kind == kind;
  }
  bool nextIsPredicate() const {
    return nextIs(Operand::Register) && operands[nextOperand].type == kPred;
  }
  void dropLastOperand();
  Slot takeResult();
  /// Takes `a|b`, or `a` and the sink.
  std::pair<Slot, Slot> takeResultPair();
  Slot takeSource(Type type = kU64);
  /// These take a vector or a scalar. A `count` of 0 allows any length.
  std::vector<Slot> takeResults(size_t count);
  std::vector<Slot> takeSources(size_t count, Type type = kU64);
  Condition takeCondition();
  uint64_t takeImmediate();
  Address takeAddress();
  /// Takes `[map, {coordinates}]`.
  std::pair<Address, std::vector<Slot>> takeTensorAddress(size_t rank);

  /// Makes the lanes named by the next operand execute this together.
  Slot takeMemberMask();
  /// Makes all lanes that have not exited execute this together.
  void requireConvergence() { members = constants.get(kAllLanes); }
  /// Takes `.sync.aligned`, which also requires convergence.
  void takeWarpAligned();

  template <typename... Parts>
  [[noreturn]] void reject(Parts... why) const {
    fail(Status::InvalidPtx, "unsupported instruction '", mnemonic,
         "': ", why...);
  }

private:
  const Operand &takeOperand();
  std::vector<Operand> takeElements(size_t count);
  Slot getRegister(const Operand &operand) const;
  Slot getResult(const Operand &operand);
  Slot getSource(const Operand &operand, Type type);

  std::string_view mnemonic, opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  size_t nextOperand = 0;
  std::optional<Slot> members;
  std::vector<Slot> results, sources;
  ConstantPool &constants;
};

/// The instruction families. Each returns an empty action, and takes nothing,
/// if the statement is not one of its own.
Action decodeInteger(Statement &s);
Action decodeFloat(Statement &s);
Action decodeMove(Statement &s);
Action decodeMemory(Statement &s);
Action decodeAsyncCopy(Statement &s);
Action decodeMBarrier(Statement &s);
Action decodeWarpgroup(Statement &s);
Action decodeSync(Statement &s);
Action decodeMatrix(Statement &s);

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_STATEMENT_H
