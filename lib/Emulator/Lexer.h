//===- Lexer.h - PTX tokens -------------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_LEXER_H
#define SPARSE_OPT_LIB_EMULATOR_LEXER_H

#include "Fault.h"

#include <string_view>

namespace sparse_opt::emulator {

/// Splits PTX into words (names, directives, mnemonics with their modifiers,
/// and numbers), strings and single punctuation characters.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { advance(); }

  /// The next token, which is empty at the end of the text.
  std::string_view peek() const { return token; }
  std::string_view take();
  bool takeIf(std::string_view expected);
  void expect(std::string_view expected);
  /// Drops the tokens on the line of the last one taken.
  void skipLine();

  /// The line of the last token taken.
  unsigned getLine() const { return takenLine; }

private:
  void skipSpace();
  void advance();

  std::string_view rest, token;
  unsigned line = 1, takenLine = 1;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_LEXER_H
