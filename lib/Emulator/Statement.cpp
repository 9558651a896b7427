//===- Statement.cpp - An instruction being decoded -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Statement.h"

#include <algorithm>

namespace sparse_opt::emulator {

uint64_t Operand::getBits(Type use) const {
  if (kind == Real && use.isFloat() && use != type)
    return use.encode(type.decode(value));
  return use == kPred ? value != 0 : value;
}

Slot ConstantPool::get(uint64_t value) {
  auto [entry, isNew] = slots.try_emplace(value, kernel.numSlots);
  if (isNew)
    kernel.constants.emplace_back(kernel.numSlots++, value);
  return entry->second;
}

Statement::Statement(std::string_view mnemonic, std::vector<Operand> operands,
                     ConstantPool &constants)
    : mnemonic(mnemonic), opcode(mnemonic.substr(0, mnemonic.find('.'))),
      operands(std::move(operands)), constants(constants) {
  for (std::string_view rest = mnemonic.substr(opcode.size()); !rest.empty();) {
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(1 + modifiers.back().size());
  }
}

void Statement::decode(Instruction &instruction) {
  if (is("bra") || is("ret") || is("exit")) {
    // The parser resolves the target.
    take("uni");
    if (is("bra") && takeOperand().kind != Operand::Label)
      reject("expected a label");
  } else {
    for (auto family : {decodeMove, decodeAsyncCopy, decodeMemory,
                        decodeMBarrier, decodeWarpgroup, decodeSync,
                        decodeMatrix, decodeFloat, decodeInteger})
      if ((instruction.action = family(*this)))
        break;
    if (!instruction.action)
      fail(Status::InvalidPtx, "unknown instruction '", mnemonic, "'");
  }
  if (!modifiers.empty())
    reject("unknown modifier '.", modifiers.front(), "'");
  if (hasOperand())
    reject("too many operands");
  instruction.members = members;
  if (is("wgmma"))
    instruction.role = Instruction::Wgmma;
  else if (is("mov") && results.size() == 1 && sources.size() == 1)
    instruction.role = Instruction::Move;
  instruction.results = std::move(results);
  instruction.sources = std::move(sources);
}

bool Statement::isOnFloats() const {
  bool isFloat = false;
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = Type::parse(modifier))
      isFloat = type->isFloat();
  return isFloat;
}

bool Statement::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<unsigned>
Statement::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return std::nullopt;
}

unsigned
Statement::requireOneOf(std::initializer_list<std::string_view> choices) {
  if (std::optional<unsigned> position = takeOneOf(choices))
    return *position;
  std::string list;
  for (std::string_view choice : choices)
    list.append(list.empty() ? "." : " or .").append(choice);
  reject("expected ", list);
}

unsigned
Statement::takeLeftmostOf(std::initializer_list<std::string_view> choices) {
  auto found = std::ranges::find_first_of(modifiers, choices);
  if (found == modifiers.end())
    return requireOneOf(choices);
  unsigned position = std::ranges::find(choices, *found) - choices.begin();
  modifiers.erase(found);
  return position;
}

Type Statement::takeType() {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = Type::parse(modifier)) {
      take(modifier);
      return *type;
    }
  reject("a type is missing or unknown");
}

const Operand &Statement::takeOperand() {
  if (!hasOperand())
    reject("too few operands");
  return operands[nextOperand++];
}

void Statement::dropLastOperand() {
  if (!hasOperand())
    reject("too few operands");
  operands.pop_back();
}

std::vector<Operand> Statement::takeElements(size_t count) {
  const Operand &operand = takeOperand();
  std::vector<Operand> elements =
      operand.kind == Operand::Vector ? operand.elements : std::vector{operand};
  if (count && elements.size() != count)
    reject("operand ", nextOperand, " must have ", count, " elements");
  return elements;
}

Slot Statement::getRegister(const Operand &operand) const {
  if (operand.kind != Operand::Register || operand.negated)
    reject("operand ", nextOperand, " must be a register");
  return operand.slot;
}

Slot Statement::getResult(const Operand &operand) {
  return results.emplace_back(getRegister(operand));
}

Slot Statement::getSource(const Operand &operand, Type type) {
  if (operand.kind == Operand::Integer || operand.kind == Operand::Real)
    return sources.emplace_back(constants.get(operand.getBits(type)));
  return sources.emplace_back(
      operand.kind == Operand::Symbol ? operand.slot : getRegister(operand));
}

Slot Statement::takeResult() { return takeResults(1).front(); }

std::pair<Slot, Slot> Statement::takeResultPair() {
  if (!nextIs(Operand::Pair))
    return {takeResult(), kSink};
  const Operand &pair = takeOperand();
  return {getResult(pair.elements[0]), getResult(pair.elements[1])};
}

Slot Statement::takeSource(Type type) { return takeSources(1, type).front(); }

std::vector<Slot> Statement::takeResults(size_t count) {
  std::vector<Slot> slots;
  for (const Operand &element : takeElements(count))
    slots.push_back(getResult(element));
  return slots;
}

std::vector<Slot> Statement::takeSources(size_t count, Type type) {
  std::vector<Slot> slots;
  for (const Operand &element : takeElements(count))
    slots.push_back(getSource(element, type));
  return slots;
}

Condition Statement::takeCondition() {
  const Operand &operand = takeOperand();
  if (operand.kind == Operand::Register)
    return {operand.slot, operand.negated};
  return {getSource(operand, kPred), false};
}

uint64_t Statement::takeImmediate() {
  const Operand &operand = takeOperand();
  if (operand.kind != Operand::Integer)
    reject("operand ", nextOperand, " must be an integer literal");
  return operand.value;
}

Address Statement::takeAddress() {
  const Operand &operand = takeOperand();
  if (operand.kind != Operand::Address || operand.elements.size() != 1)
    reject("operand ", nextOperand, " must be an address");
  return {getSource(operand.elements[0], kU64), operand.value};
}

std::pair<Address, std::vector<Slot>>
Statement::takeTensorAddress(size_t rank) {
  const Operand &operand = takeOperand();
  if (operand.kind != Operand::Address || operand.elements.size() != rank + 1)
    reject("operand ", nextOperand, " must be a tensor map with ", rank,
           " coordinates");
  std::vector<Slot> coordinates;
  for (size_t i = 1; i <= rank; ++i)
    coordinates.push_back(getSource(operand.elements[i], kU32));
  return {{getSource(operand.elements[0], kU64), operand.value}, coordinates};
}

void Statement::takeWarpAligned() {
  requireOneOf({"sync"});
  requireOneOf({"aligned"});
  requireConvergence();
}

Slot Statement::takeMemberMask() { return *(members = takeSource()); }

} // namespace sparse_opt::emulator
