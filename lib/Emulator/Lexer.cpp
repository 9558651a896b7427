//===- Lexer.cpp - PTX tokens ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lexer.h"

#include <algorithm>
#include <cctype>

namespace sparse_opt::emulator {

static bool isWordCharacter(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

/// The length of `text` through the first `end` at or after `from`, or all of
/// it.
static size_t measureThrough(std::string_view text, std::string_view end,
                             size_t from) {
  size_t position = text.find(end, from);
  return position == text.npos ? text.size() : position + end.size();
}

static size_t measureWord(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    // Directives need no space between them, as in `.reg.b32`.
    if (length && text[0] == '.' && text[length] == '.')
      break;
    if (text.substr(length).starts_with("::"))
      length += 2;
    else if (isWordCharacter(text[length]))
      ++length;
    else
      break;
  }
  return length;
}

void Lexer::skipSpace() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest.starts_with("//"))
      length = measureThrough(rest, "\n", 2);
    else if (rest.starts_with("/*"))
      length = measureThrough(rest, "*/", 2);
    else if (!std::isspace(static_cast<unsigned char>(rest[0])))
      return;
    line += std::ranges::count(rest.substr(0, length), '\n');
    rest.remove_prefix(length);
  }
}

void Lexer::advance() {
  skipSpace();
  size_t length =
      rest.starts_with('"') ? measureThrough(rest, "\"", 1) : measureWord(rest);
  token = rest.substr(0, std::max<size_t>(length, 1));
  rest.remove_prefix(token.size());
}

std::string_view Lexer::take() {
  std::string_view taken = token;
  takenLine = line;
  if (taken.empty())
    fail(Status::InvalidPtx, "unexpected end of the text");
  advance();
  return taken;
}

bool Lexer::takeIf(std::string_view expected) {
  if (token != expected)
    return false;
  take();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (std::string_view found = take(); found != expected)
    fail(Status::InvalidPtx, "expected '", expected, "' but found '", found,
         "'");
}

void Lexer::skipLine() {
  while (!token.empty() && line == takenLine)
    advance();
}

} // namespace sparse_opt::emulator
