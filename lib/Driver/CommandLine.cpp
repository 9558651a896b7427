//===- CommandLine.cpp - Flags on the command line ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Flags.h"
#include "sparse-opt/Version.h"

#include "llvm/Support/CommandLine.h"

#include <deque>

using namespace mlir;
using namespace mlir::asp;
namespace cl = llvm::cl;

namespace {
/// Registers an LLVM option for each flag, by the type of its target.
class Options {
public:
  void add(const FlagGroup &group) {
    categories.emplace_back(group.title);
    for (const Flag &flag : group.flags)
      std::visit([&](auto *target) { add(flag, target); }, flag.target);
  }

  void hideOthers() const {
    cl::HideUnrelatedOptions(
        llvm::to_vector(llvm::make_pointer_range(categories)));
  }

private:
  template <typename Option, typename Store>
  void create(const Flag &flag, Store store) {
    auto option = std::make_unique<Option>(
        StringRef(flag.name),
        *flag.name ? cl::NormalFormatting : cl::Positional, cl::desc(flag.help),
        cl::value_desc(flag.valueName), cl::cat(categories.back()),
        cl::callback(store));
    if (flag.isRequired)
      option->setNumOccurrencesFlag(cl::Required);
    options.push_back(std::move(option));
  }

  template <typename T>
  void add(const Flag &flag, T *target) {
    create<cl::opt<T>>(flag, [=](const T &value) { *target = value; });
  }
  template <typename T>
  void add(const Flag &flag, std::optional<T> *target) {
    create<cl::opt<T>>(flag, [=](const T &value) { *target = value; });
  }
  template <typename T>
  void add(const Flag &flag, std::vector<T> *target) {
    create<cl::list<T>>(flag,
                        [=](const T &value) { target->push_back(value); });
  }
  void add(const Flag &flag, bool *target) {
    create<cl::opt<bool>>(
        flag, [=](const bool &value) { *target = value != flag.isNegated(); });
  }

  std::deque<cl::OptionCategory> categories;
  std::vector<std::unique_ptr<cl::Option>> options;
};
} // namespace

void asp::parseCommandLine(int argc, char **argv, const char *overview,
                           const std::vector<FlagGroup> &groups) {
  // LLVM's own flags would be accepted, and mean nothing here.
  cl::ResetCommandLineParser();
  Options options;
  for (const FlagGroup &group : groups)
    options.add(group);
  options.hideOthers();
  cl::SetVersionPrinter([](raw_ostream &os) { os << SPARSE_OPT_VERSION_LINE; });
  cl::ParseCommandLineOptions(argc, argv, overview);
  // The parser must not outlive the options that it points to.
  cl::ResetCommandLineParser();
}
