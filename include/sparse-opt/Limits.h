//===- Limits.h - Limits on what files may hold -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These lie far above what real models need, and keep a damaged file from
// exhausting the stack or the memory. docs/limits.md lists them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIMITS_H
#define SPARSE_OPT_LIMITS_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sparse_opt {

inline constexpr int64_t kMaxRank = 32;
/// That of safetensors' reference implementation for a header.
inline constexpr int64_t kMaxJSONBytes = 100'000'000;
inline constexpr int64_t kMaxJSONDepth = 64;

/// Says which limit a JSON text breaks, if any. Call it before parsing: both of
/// our JSON libraries walk a document by recursion.
inline std::optional<std::string> checkJSONLimits(std::string_view text) {
  if (std::ssize(text) > kMaxJSONBytes)
    return "its JSON is longer than the limit of " +
           std::to_string(kMaxJSONBytes) + " bytes";
  int64_t depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '"')
      inString = !inString;
    else if (inString)
      i += c == '\\';
    else
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMaxJSONDepth)
      return "its JSON is nested deeper than the limit of " +
             std::to_string(kMaxJSONDepth) + " levels";
  }
  return std::nullopt;
}

} // namespace sparse_opt

#endif // SPARSE_OPT_LIMITS_H
