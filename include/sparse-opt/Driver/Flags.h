//===- Flags.h - Options as users name them ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each option is described once, as a row of `listFlags`. The command line and
// the keyword arguments of the Python package are both made from those rows.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_FLAGS_H
#define SPARSE_OPT_DRIVER_FLAGS_H

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace mlir::asp {

struct CompileOptions;
struct TrainOptions;

struct Flag {
  /// A vector makes the flag repeatable.
  using Target = std::variant<std::string *, std::optional<std::string> *,
                              std::vector<std::string> *, bool *, int *,
                              std::optional<int> *, unsigned *, double *,
                              std::optional<double> *>;

  /// Without dashes in front, and empty for the positional argument.
  const char *name;
  /// What the help calls the value.
  const char *valueName;
  /// Where the value goes. It is left alone unless the flag is given.
  Target target;
  const char *help;
  bool isRequired = false;

  /// Whether this is a switch such as `--no-shuffle`, which clears its target.
  bool isNegated() const {
    return std::holds_alternative<bool *>(target) &&
           std::string_view(name).starts_with("no-");
  }
};

/// The flags that set the members of `options`.
std::vector<Flag> listFlags(CompileOptions &options);
/// Likewise, apart from those of `options.compile`.
std::vector<Flag> listFlags(TrainOptions &options);

struct FlagGroup {
  const char *title;
  std::vector<Flag> flags;
};

/// Sets the targets of the flags from a program's arguments. This is for
/// `main`: it replaces LLVM's own flags, and exits after `--help`, `--version`
/// or a mistake.
void parseCommandLine(int argc, char **argv, const char *overview,
                      const std::vector<FlagGroup> &groups);

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_FLAGS_H
