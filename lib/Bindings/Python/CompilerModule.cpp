//===- CompilerModule.cpp - sparse_opt._compiler --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Compiles and trains. The keywords are the tools' flags, so this file knows
// none of them by name. `_compiler.pyi` has the module's types.
//
//===----------------------------------------------------------------------===//

#include "NativeWork.h"
#include "sparse-opt/Driver/Flags.h"
#include "sparse-opt/Driver/Train.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/TargetSelect.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::python::NativeWork;
namespace nb = nanobind;

static std::string getKeyword(const Flag &flag) {
  StringRef name = flag.name;
  if (name.empty())
    return "model";
  if (name == "o")
    return "output";
  if (flag.isNegated())
    name.consume_front("no-");
  std::string keyword = name.str();
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

/// Each of these returns false if `value` does not fit `target`.
template <typename T>
static bool store(nb::handle value, T &target) {
  return nb::try_cast(value, target);
}

static bool store(nb::handle value, std::string &target) {
  std::filesystem::path path;
  if (!nb::try_cast(value, path))
    return false;
  target = path;
  return true;
}

template <typename T>
static bool store(nb::handle value, std::optional<T> &target) {
  return store(value, target.emplace());
}

template <typename T>
static bool store(nb::handle value, std::vector<T> &target) {
  if (!nb::isinstance<nb::list>(value))
    return store(value, target.emplace_back());
  for (nb::handle element : value)
    if (!store(element, target.emplace_back()))
      return false;
  return true;
}

static void setFlags(ArrayRef<Flag> flags, const nb::dict &options) {
  auto keywords = llvm::to_vector(llvm::map_range(flags, getKeyword));
  for (auto [key, value] : options) {
    std::string keyword = nb::str(key).c_str();
    auto *found = llvm::find(keywords, keyword);
    if (found == keywords.end())
      throw nb::type_error(("unknown option '" + keyword +
                            "'; the options are " + llvm::join(keywords, ", "))
                               .c_str());
    const Flag &flag = flags[found - keywords.begin()];
    if (!value.is_none() &&
        !std::visit([&](auto *target) { return store(value, *target); },
                    flag.target))
      throw nb::type_error(("'" + keyword + "' cannot be " +
                            nb::repr(value).c_str() + ". " + flag.help)
                               .c_str());
  }
}

static std::vector<Flag> listAllFlags(TrainOptions &options) {
  std::vector<Flag> flags = listFlags(options.compile);
  llvm::append_range(flags, listFlags(options));
  return flags;
}

static nb::list listKeywords(ArrayRef<Flag> flags) {
  nb::list keywords;
  for (const Flag &flag : flags)
    keywords.append(getKeyword(flag));
  return keywords;
}

namespace {
/// Hands its bytes to a Python function, while the work is running.
class CallbackStream : public llvm::raw_ostream {
public:
  CallbackStream(NativeWork &work, nb::handle callback)
      : work(work), callback(callback) {}
  ~CallbackStream() override { flush(); }

private:
  void write_impl(const char *data, size_t size) override {
    position += size;
    work.callPython([&] { callback(nb::bytes(data, size)); });
  }
  uint64_t current_pos() const override { return position; }

  NativeWork &work;
  nb::handle callback;
  uint64_t position = 0;
};
} // namespace

/// Runs `job` with streams that lead to the two methods of `transcript`.
static bool
run(nb::handle transcript,
    function_ref<LogicalResult(raw_ostream &log, raw_ostream &diagnostics)>
        job) {
  nb::object onLog = transcript.attr("write_log"),
             onDiagnostics = transcript.attr("write_diagnostics");
  bool isDone = false;
  NativeWork work;
  work.run([&] {
    CallbackStream log(work, onLog), diagnostics(work, onDiagnostics);
    isDone = succeeded(job(log, diagnostics));
  });
  return isDone;
}

static bool compileModel(const nb::dict &keywords, nb::handle transcript) {
  CompileOptions options;
  setFlags(listFlags(options), keywords);
  return run(transcript, [&](raw_ostream &log, raw_ostream &diagnostics) {
    FailureOr<Report> report = compile(options, diagnostics);
    if (succeeded(report))
      report->printTable(log);
    return LogicalResult(report);
  });
}

static bool trainModel(const nb::dict &keywords, nb::handle transcript) {
  TrainOptions options;
  // MPI answers a failure by ending the process.
  options.joinRanks = false;
  setFlags(listAllFlags(options), keywords);
  return run(transcript, [&](raw_ostream &log, raw_ostream &diagnostics) {
    return train(options, log, diagnostics);
  });
}

NB_MODULE(_compiler, module) {
  // Threads that compile at the same time would race to do this.
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();

  TrainOptions options;
  module.attr("COMPILE_KEYWORDS") = listKeywords(listFlags(options.compile));
  module.attr("TRAIN_KEYWORDS") = listKeywords(listAllFlags(options));
  module.def("compile", compileModel);
  module.def("train", trainModel);
}
