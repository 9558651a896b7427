//===- Parser.cpp - From PTX text to kernels ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lexer.h"
#include "Module.h"
#include "Statement.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ranges>
#include <unordered_map>

namespace sparse_opt::emulator {
namespace {

/// What follows the state space in the declaration of a variable.
struct Declaration {
  std::string_view name;
  Type type;
  size_t size, alignment;
};

/// What a name stands for. A kernel gives it a slot on first use.
struct Symbol {
  enum Kind { Register, Variable, StaticShared, DynamicShared } kind;
  uint64_t address = 0;
  size_t size = 0, alignment = 1;
  Type type = kU64;
  std::optional<Slot> slot;
};

struct Scope {
  std::unordered_map<std::string, Symbol> symbols;
  std::map<std::string_view, uint32_t> labels;
  /// The branches whose label has not been found yet.
  std::vector<std::pair<uint32_t, std::string_view>> branches;
};

class Parser {
public:
  Parser(std::string_view ptx, Module &module)
      : lexer(ptx), module(module), scopes(1) {}

  void parse();

private:
  Operand parseLiteral();
  size_t parseCount();
  Type parseType();
  Declaration parseDeclaration();
  void skipDefinition();

  void parseModuleItem();
  void parseGlobalVariable();
  void parseSharedVariable();
  void parseKernel();
  void parseParameter();
  void parseKernelDirective();
  void parseScope();
  void parseRegisters();
  void parseInstruction(std::string_view first);
  Operand parseOperand();
  Operand parseScalar();
  void parseVector(std::vector<Operand> &elements);
  Dim3 parseSize();

  void declare(std::string_view name, Symbol symbol);
  Operand resolve(std::string_view name);

  Lexer lexer;
  Module &module;
  std::vector<Scope> scopes;
  unsigned architecture = 80;

  // The state of the kernel being parsed.
  Kernel *kernel = nullptr;
  std::optional<ConstantPool> constants;
  size_t dynamicSharedAlignment = 1;
};

} // namespace

/// The target of an exit until the length of the code is known.
static constexpr uint32_t kExit = ~uint32_t(0);

/// Places an object at the end of a segment, and returns its offset.
static size_t append(size_t &segmentSize, size_t size, size_t alignment) {
  size_t offset = (segmentSize + alignment - 1) / alignment * alignment;
  segmentSize = offset + size;
  return offset;
}

/// Numbers the instructions in post-order of the reversed control-flow graph.
static void assignRanks(std::vector<Instruction> &code) {
  uint32_t exit = code.size();
  std::vector<std::vector<uint32_t>> predecessors(exit + 1);
  for (uint32_t pc = 0; pc < exit; ++pc) {
    if (!code[pc].action)
      predecessors[code[pc].target].push_back(pc);
    if (code[pc].action || code[pc].guard)
      predecessors[pc + 1].push_back(pc);
  }

  uint32_t rank = 0;
  std::vector<bool> seen(exit + 1);
  for (std::vector<uint32_t> stack = {exit}; !stack.empty();) {
    uint32_t pc = stack.back();
    if (predecessors[pc].empty()) {
      if (pc != exit)
        code[pc].rank = rank++;
      stack.pop_back();
      continue;
    }
    uint32_t next = predecessors[pc].back();
    predecessors[pc].pop_back();
    if (!seen[next])
      stack.push_back(next);
    seen[next] = true;
  }
  for (uint32_t pc = 0; pc < exit; ++pc)
    if (!seen[pc])
      code[pc].rank = rank++;
}

static std::optional<Slot> getSpecialRegister(std::string_view name) {
  static const std::map<std::string_view, Slot> scalars = {
      {"%laneid", kLaneIndex},
      {"%warpid", kWarpIndex},
      {"%cluster_ctarank", kRankInCluster},
      {"%cluster_nctarank", kBlocksPerCluster},
      {"%dynamic_smem_size", kDynamicSharedSize}};
  static const std::map<std::string_view, Slot> vectors = {
      {"%tid.", kThreadIndex},
      {"%ntid.", kBlockSize},
      {"%ctaid.", kBlockIndex},
      {"%nctaid.", kGridSize},
      {"%clusterid.", kClusterIndex},
      {"%nclusterid.", kNumClusters},
      {"%cluster_ctaid.", kIndexInCluster},
      {"%cluster_nctaid.", kClusterSize}};
  if (auto found = scalars.find(name); found != scalars.end())
    return found->second;
  auto found = vectors.find(name.substr(0, name.size() - 1));
  if (found != vectors.end() && name.back() >= 'x' && name.back() <= 'z')
    return found->second + (name.back() - 'x');
  return std::nullopt;
}

void Parser::declare(std::string_view name, Symbol symbol) {
  if (!scopes.back().symbols.emplace(name, symbol).second)
    fail(Status::InvalidPtx, "'", name, "' is declared twice");
}

Operand Parser::resolve(std::string_view name) {
  for (Scope &scope : std::views::reverse(scopes)) {
    auto found = scope.symbols.find(std::string(name));
    if (found == scope.symbols.end())
      continue;
    Symbol &symbol = found->second;
    if (!symbol.slot) {
      switch (symbol.kind) {
      case Symbol::Register:
        symbol.slot = kernel->numSlots++;
        break;
      case Symbol::Variable:
        symbol.slot = constants->get(symbol.address);
        break;
      case Symbol::StaticShared:
        symbol.slot = constants->get(
            append(kernel->staticSharedBytes, symbol.size, symbol.alignment));
        break;
      case Symbol::DynamicShared:
        symbol.slot = kDynamicSharedBase;
        dynamicSharedAlignment =
            std::max(dynamicSharedAlignment, symbol.alignment);
        break;
      }
    }
    return {.kind = symbol.kind == Symbol::Register ? Operand::Register
                                                    : Operand::Symbol,
            .slot = *symbol.slot,
            .type = symbol.type};
  }
  if (name == "_")
    return {Operand::Register, kSink};
  if (name == "WARP_SZ")
    return {.kind = Operand::Integer, .value = kWarpSize};
  if (std::optional<Slot> slot = getSpecialRegister(name))
    return {Operand::Symbol, *slot};
  fail(Status::InvalidPtx, "unknown name '", name, "'");
}

Operand Parser::parseLiteral() {
  bool negative = lexer.takeIf("-");
  std::string_view token = lexer.take(), digits = token;
  if (digits.ends_with('U'))
    digits.remove_suffix(1);
  char prefix =
      digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
  int base = digits.starts_with('0') ? 8 : 10;
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    base = prefix == 'b' ? 2 : 16;
    digits.remove_prefix(2);
  }

  Operand literal{prefix == 'f' || prefix == 'd' ? Operand::Real
                                                 : Operand::Integer};
  literal.type = prefix == 'f' ? kF32 : kF64;
  const char *end = digits.data() + digits.size();
  std::from_chars_result result;
  if (digits.find('.') != digits.npos) {
    double real = 0;
    result = std::from_chars(digits.data(), end, real);
    literal.kind = Operand::Real;
    literal.value = literal.type.encode(real);
  } else {
    result = std::from_chars(digits.data(), end, literal.value, base);
  }
  if (result.ec != std::errc() || result.ptr != end)
    fail(Status::InvalidPtx, "expected a number but found '", token, "'");

  if (negative && literal.kind == Operand::Real)
    literal.value ^= uint64_t(1) << (literal.type.bits - 1);
  else if (negative)
    literal.value = -literal.value;
  return literal;
}

size_t Parser::parseCount() {
  Operand literal = parseLiteral();
  if (literal.kind != Operand::Integer || literal.value > INT32_MAX)
    fail(Status::InvalidPtx, "expected a size");
  return literal.value;
}

Type Parser::parseType() {
  std::string_view token = lexer.take();
  std::optional<Type> type = Type::parse(token.substr(1));
  if (!type || token[0] != '.')
    fail(Status::InvalidPtx, "expected a type but found '", token, "'");
  return *type;
}

Declaration Parser::parseDeclaration() {
  size_t alignment = lexer.takeIf(".align") ? parseCount() : 1;
  Type type = parseType();
  // These describe what a parameter points to.
  if (lexer.takeIf(".ptr"))
    while (lexer.peek().starts_with('.'))
      if (lexer.take() == ".align")
        parseCount();

  size_t size = type.getBytes();
  alignment = std::max({alignment, size, size_t(1)});
  std::string_view name = lexer.take();
  while (lexer.takeIf("[")) {
    size *= lexer.peek() == "]" ? 0 : parseCount();
    if (size > INT32_MAX)
      fail(Status::InvalidPtx, "'", name, "' is too large");
    lexer.expect("]");
  }
  return {name, type, size, alignment};
}

void Parser::parseGlobalVariable() {
  Declaration variable = parseDeclaration();
  uint64_t address = module.memory.allocate(variable.size);
  module.variables.push_back(address);
  declare(variable.name, {Symbol::Variable, address});

  uint8_t *bytes = module.memory.write(address, variable.size);
  std::memset(bytes, 0, variable.size);
  if (lexer.takeIf("=")) {
    bool isList = lexer.takeIf("{");
    size_t offset = 0;
    do {
      if (offset == variable.size)
        fail(Status::InvalidPtx, "too many values for '", variable.name, "'");
      uint64_t value = parseLiteral().getBits(variable.type);
      std::memcpy(bytes + offset, &value, variable.type.getBytes());
      offset += variable.type.getBytes();
    } while (isList && lexer.takeIf(","));
    if (isList)
      lexer.expect("}");
  }
  lexer.expect(";");
}

void Parser::parseSharedVariable() {
  auto [name, type, size, alignment] = parseDeclaration();
  declare(name, {size ? Symbol::StaticShared : Symbol::DynamicShared, 0, size,
                 alignment});
  lexer.expect(";");
}

void Parser::parseRegisters() {
  Symbol symbol{.kind = Symbol::Register, .type = parseType()};
  do {
    std::string name(lexer.take());
    if (!lexer.takeIf("<")) {
      declare(name, symbol);
      continue;
    }
    size_t count = parseCount();
    if (count > 1 << 20)
      fail(Status::InvalidPtx, "too many registers");
    for (size_t i = 0; i < count; ++i)
      declare(name + std::to_string(i), symbol);
    lexer.expect(">");
  } while (lexer.takeIf(","));
  lexer.expect(";");
}

Operand Parser::parseScalar() {
  if (lexer.peek().find_first_of("-0123456789") == 0)
    return parseLiteral();
  bool negated = lexer.takeIf("!");
  Operand operand = resolve(lexer.take());
  operand.negated = negated;
  return operand;
}

void Parser::parseVector(std::vector<Operand> &elements) {
  lexer.expect("{");
  do
    elements.push_back(parseScalar());
  while (lexer.takeIf(","));
  lexer.expect("}");
}

Operand Parser::parseOperand() {
  if (lexer.peek() == "{") {
    Operand vector{Operand::Vector};
    parseVector(vector.elements);
    return vector;
  }
  if (lexer.takeIf("[")) {
    Operand address{.kind = Operand::Address, .elements = {parseScalar()}};
    while (lexer.takeIf("+") || lexer.peek() == "-")
      address.value += parseLiteral().value;
    if (lexer.takeIf(","))
      parseVector(address.elements);
    lexer.expect("]");
    return address;
  }
  Operand scalar = parseScalar();
  if (lexer.takeIf("|"))
    return {.kind = Operand::Pair, .elements = {scalar, parseScalar()}};
  return scalar;
}

void Parser::parseInstruction(std::string_view first) {
  Instruction instruction{.target = kExit, .line = lexer.getLine()};
  std::string_view mnemonic = first;
  if (first == "@") {
    Operand guard = parseScalar();
    if (guard.kind != Operand::Register)
      fail(Status::InvalidPtx, "a guard must be a register");
    instruction.guard = {guard.slot, guard.negated};
    mnemonic = lexer.take();
  }

  std::string_view opcode = mnemonic.substr(0, mnemonic.find('.'));
  if (opcode == "call")
    fail(Status::InvalidPtx,
         "unsupported instruction 'call': inline the function");
  std::vector<Operand> operands;
  if (opcode == "bra") {
    scopes.back().branches.emplace_back(kernel->code.size(), lexer.take());
    operands.push_back({Operand::Label});
  } else if (lexer.peek() != ";") {
    do
      operands.push_back(parseOperand());
    while (lexer.takeIf(","));
  }
  lexer.expect(";");
  Statement(mnemonic, std::move(operands), *constants).decode(instruction);
  kernel->hasWgmma |= instruction.role == Instruction::Wgmma;
  kernel->code.push_back(std::move(instruction));
}

/// Parses what follows an opening brace.
void Parser::parseScope() {
  if (scopes.size() > 256)
    fail(Status::InvalidPtx, "scopes are nested too deeply");
  scopes.emplace_back();
  while (!lexer.takeIf("}")) {
    std::string_view token = lexer.take();
    if (token == "{") {
      parseScope();
    } else if (token == ".reg") {
      parseRegisters();
    } else if (token == ".shared") {
      parseSharedVariable();
    } else if (token == ".local") {
      auto [name, type, size, alignment] = parseDeclaration();
      declare(name,
              {Symbol::Variable, append(kernel->localBytes, size, alignment)});
      lexer.expect(";");
    } else if (token == ".loc" || token == ".pragma") {
      lexer.skipLine();
    } else if (token == ".param") {
      fail(Status::InvalidPtx,
           "unsupported instruction 'call': inline the function");
    } else if (token[0] == '.') {
      fail(Status::InvalidPtx, "unknown directive '", token, "'");
    } else if (lexer.takeIf(":")) {
      if (!scopes.back().labels.emplace(token, kernel->code.size()).second)
        fail(Status::InvalidPtx, "label '", token, "' is defined twice");
    } else {
      parseInstruction(token);
    }
  }

  Scope scope = std::move(scopes.back());
  scopes.pop_back();
  for (auto [pc, label] : scope.branches) {
    if (auto found = scope.labels.find(label); found != scope.labels.end())
      kernel->code[pc].target = found->second;
    else
      scopes.back().branches.emplace_back(pc, label);
  }
}

void Parser::parseParameter() {
  lexer.expect(".param");
  auto [name, type, size, alignment] = parseDeclaration();
  size_t offset = append(kernel->parameterBytes, size, alignment);
  kernel->parameters.push_back({offset, size});
  declare(name, {Symbol::Variable, offset});
}

Dim3 Parser::parseSize() {
  Dim3 size = {unsigned(parseCount()), 1, 1};
  for (unsigned axis = 1; axis < 3 && lexer.takeIf(","); ++axis)
    size[axis] = parseCount();
  return size;
}

void Parser::parseKernelDirective() {
  std::string_view directive = lexer.take();
  if (directive == ".maxntid")
    kernel->maxBlockSize = parseSize();
  else if (directive == ".reqntid")
    kernel->requiredBlockSize = parseSize();
  else if (directive == ".reqnctapercluster")
    kernel->requiredClusterSize = parseSize();
  else if (directive == ".explicitcluster")
    kernel->needsCluster = true;
  else if (directive == ".minnctapersm")
    kernel->minBlocksPerMultiprocessor = std::max<size_t>(parseCount(), 1);
  else if (directive == ".maxnreg")
    kernel->maxRegisters = parseCount();
  else
    fail(Status::InvalidPtx, "unknown directive '", directive, "'");
}

void Parser::parseKernel() {
  kernel = &module.kernels.emplace_back();
  kernel->name = lexer.take();
  kernel->architecture = architecture;
  constants.emplace(*kernel);
  dynamicSharedAlignment = 1;
  for (auto &[name, symbol] : scopes.front().symbols)
    symbol.slot.reset();

  scopes.emplace_back();
  if (lexer.takeIf("(") && !lexer.takeIf(")")) {
    do
      parseParameter();
    while (lexer.takeIf(","));
    lexer.expect(")");
  }
  while (!lexer.takeIf("{"))
    parseKernelDirective();
  parseScope();
  if (!scopes.back().branches.empty())
    fail(Status::InvalidPtx, "unknown label '",
         scopes.back().branches.front().second, "'");
  scopes.pop_back();

  if (kernel->staticSharedBytes > 48 * 1024)
    fail(Status::InvalidPtx, kernel->staticSharedBytes,
         " bytes of static shared memory exceed 48 KiB");
  if (kernel->localBytes > 512 * 1024)
    fail(Status::InvalidPtx, kernel->localBytes,
         " bytes of local memory exceed 512 KiB");
  append(kernel->staticSharedBytes, 0, dynamicSharedAlignment);
  for (Instruction &instruction : kernel->code)
    if (instruction.target == kExit)
      instruction.target = kernel->code.size();
  assignRanks(kernel->code);
  kernel = nullptr;
}

/// Skips to the end of a declaration, or of the body that follows it.
void Parser::skipDefinition() {
  for (int depth = 0;;) {
    std::string_view token = lexer.take();
    depth += (token == "{") - (token == "}");
    if (depth == 0 && (token == "}" || token == ";"))
      return;
  }
}

void Parser::parseModuleItem() {
  std::string_view token = lexer.take();
  if (token == ".visible" || token == ".weak" || token == ".extern")
    token = lexer.take();

  if (token == ".entry") {
    parseKernel();
  } else if (token == ".shared") {
    parseSharedVariable();
  } else if (token == ".global" || token == ".const") {
    parseGlobalVariable();
  } else if (token == ".func" || token == ".section") {
    skipDefinition();
  } else if (token == ".file" || token == ".pragma") {
    lexer.skipLine();
  } else if (token == ".address_size") {
    lexer.expect("64");
  } else if (token == ".target") {
    std::string_view target = lexer.take();
    if (target != "sm_90a" &&
        (target.size() != 5 || !target.starts_with("sm_") || target > "sm_90"))
      fail(Status::InvalidPtx, "the emulator runs PTX up to sm_90a, but not ",
           target);
    std::from_chars(&target[3], &target[3] + 2, architecture);
    while (lexer.takeIf(","))
      lexer.take();
  } else {
    fail(Status::InvalidPtx, "unknown directive '", token, "'");
  }
}

void Parser::parse() {
  try {
    lexer.expect(".version");
    parseLiteral();
    while (!lexer.peek().empty())
      parseModuleItem();
  } catch (const Fault &fault) {
    fail(Status::InvalidPtx, kernel ? "kernel '" + kernel->name + "', " : "",
         "PTX line ", lexer.getLine(), ": ", fault.what());
  }
}

std::unique_ptr<Module> Module::load(std::string_view ptx,
                                     GlobalMemory &memory) {
  auto module = std::make_unique<Module>(memory);
  Parser(ptx, *module).parse();
  return module;
}

} // namespace sparse_opt::emulator
