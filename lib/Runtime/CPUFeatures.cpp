//===- CPUFeatures.cpp - What this processor can run ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CPUFeatures.h"

#include "sparse-opt/Runtime/Error.h"

#include <map>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

using namespace sparse_opt;

/// Whether each feature is usable, which takes the operating system's support
/// as well as the processor's.
static std::map<std::string_view, bool> detectFeatures() {
#if defined(__x86_64__)
// The builtin takes only literals.
#define FEATURE(name) {name, __builtin_cpu_supports(name) != 0}
  return {FEATURE("cmov"),       FEATURE("mmx"),         FEATURE("sse"),
          FEATURE("sse2"),       FEATURE("sse3"),        FEATURE("ssse3"),
          FEATURE("sse4.1"),     FEATURE("sse4.2"),      FEATURE("popcnt"),
          FEATURE("lzcnt"),      FEATURE("movbe"),       FEATURE("bmi"),
          FEATURE("bmi2"),       FEATURE("f16c"),        FEATURE("fma"),
          FEATURE("xsave"),      FEATURE("avx"),         FEATURE("avx2"),
          FEATURE("avxvnni"),    FEATURE("avx512f"),     FEATURE("avx512bw"),
          FEATURE("avx512cd"),   FEATURE("avx512dq"),    FEATURE("avx512vl"),
          FEATURE("avx512vbmi"), FEATURE("avx512vbmi2"), FEATURE("avx512vnni"),
          FEATURE("avx512bf16"), FEATURE("avx512fp16")};
#undef FEATURE
#elif defined(__aarch64__)
  return {{"neon", true},
          {"dotprod", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}};
#else
  return {};
#endif
}

void sparse_opt::requireCPUFeatures(std::span<const std::string> features) {
  std::map<std::string_view, bool> detected = detectFeatures();
  std::string missing;
  for (const std::string &feature : features) {
    auto found = detected.find(feature);
    if (found != detected.end() && found->second)
      continue;
    missing += (missing.empty() ? "" : ", ") + feature;
    if (found == detected.end())
      missing += " (unknown to this runtime)";
  }
  if (!missing.empty())
    throw Error("the model needs processor features that this machine lacks: ",
                missing, "; compile it again on this machine");
}
