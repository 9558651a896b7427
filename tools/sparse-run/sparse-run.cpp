//===- sparse-run.cpp - Runs a compiled model -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Runtime/Safetensors.h"
#include "sparse-opt/Version.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <getopt.h>
#include <optional>

using namespace sparse_opt;

static constexpr char kUsage[] =
    R"(usage: sparse-run DIR --input FILE --output FILE [options]

Runs the model that sparse-compile wrote to DIR. Both files are safetensors,
keyed by the names of the model's inputs and outputs.

  --threads N   use N threads (default: one for each available processor)
  --repeat N    run N times and print the median time
  --profile     print the time of each layer; with --repeat, its median
  --emulate     run a GPU model on the emulator, and print counts, not times
  --entry NAME  run this entry point (default: the only one, or main)
  --help        print this text
  --version     print the version
)";

namespace {
struct Options {
  std::string folder, input, output, entryPoint;
  int numThreads = 0;
  std::optional<int> repeat;
  bool emulate = false;
  bool profile = false;
  /// If set, what to print instead of running.
  const char *answer = nullptr;
};
} // namespace

static int parseCount(std::string_view flag, std::string_view text, int limit) {
  int value = 0;
  const char *end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 1 ||
      value > limit)
    throw Error(flag, " takes a number from 1 to ", limit, ", not '", text,
                "'");
  return value;
}

static Options parseOptions(int argc, char **argv) {
  static constexpr option kFlags[] = {
      {"input", required_argument, nullptr, 'i'},
      {"output", required_argument, nullptr, 'o'},
      {"threads", required_argument, nullptr, 't'},
      {"repeat", required_argument, nullptr, 'r'},
      {"entry", required_argument, nullptr, 'n'},
      {"emulate", no_argument, nullptr, 'e'},
      {"profile", no_argument, nullptr, 'p'},
      {"help", no_argument, nullptr, 'h'},
      {"version", no_argument, nullptr, 'v'},
      {}};

  Options options;
  while (true) {
    int flag = getopt_long(argc, argv, ":i:o:h", kFlags, nullptr);
    if (flag == -1)
      break;
    switch (flag) {
    case 'i':
      options.input = optarg;
      break;
    case 'o':
      options.output = optarg;
      break;
    case 't':
      options.numThreads =
          parseCount("--threads", optarg, ExecutionContext::kMaxThreads);
      break;
    case 'r':
      options.repeat = parseCount("--repeat", optarg, 100'000'000);
      break;
    case 'n':
      options.entryPoint = optarg;
      break;
    case 'e':
      options.emulate = true;
      break;
    case 'p':
      options.profile = true;
      break;
    case 'h':
      options.answer = kUsage;
      return options;
    case 'v':
      options.answer = SPARSE_OPT_VERSION_LINE;
      return options;
    case ':':
      throw Error(argv[optind - 1], " needs a value");
    default:
      throw Error("cannot understand '", argv[optind - 1], "'; see --help");
    }
  }
  if (argc - optind != 1)
    throw Error("expected one model folder; see --help");
  if (options.input.empty() || options.output.empty())
    throw Error("both --input and --output are required; see --help");
  options.folder = argv[optind];
  return options;
}

static double getMedian(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Prints a row for each kernel, with its median over the runs.
static void printProfile(const std::vector<std::vector<LayerTime>> &runs) {
  std::vector<LayerTime> rows = runs.front();
  double total = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    std::vector<double> samples;
    samples.reserve(runs.size());
    for (const std::vector<LayerTime> &times : runs)
      samples.push_back(times[index].milliseconds);
    total += rows[index].milliseconds = getMedian(samples);
  }
  std::printf("%10s %6s  %-18s %s\n", "ms", "share", "kernel", "layer");
  for (const LayerTime &row : rows)
    std::printf("%10.4f %5.1f%%  %-18s %s\n", row.milliseconds,
                100 * row.milliseconds / total, std::string(row.kernel).c_str(),
                std::string(row.layer).c_str());
}

static void run(const Options &options) {
  AtomicOutput output(options.output, AtomicOutput::Kind::File);
  SafetensorsFile inputs(options.input);
  Model model(options.folder, {.emulate = options.emulate});
  ExecutionContext context(model, options.numThreads);

  using Clock = std::chrono::steady_clock;
  Results results;
  std::vector<double> milliseconds(options.repeat.value_or(1));
  std::vector<std::vector<LayerTime>> profiles;
  for (double &time : milliseconds) {
    Clock::time_point start = Clock::now();
    if (options.profile)
      profiles.push_back(
          context.profile(inputs.getTensors(), results, options.entryPoint));
    else
      context.run(inputs.getTensors(), results, options.entryPoint);
    time =
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  writeSafetensors(output.getPath(), results.getTensors());
  output.commit();

  if (options.profile)
    printProfile(profiles);
  if (options.emulate)
    std::printf("emulated runs: %zu\n%s\n", milliseconds.size(),
                model.getEmulatorCounts().c_str());
  else if (options.repeat)
    std::printf("median time: %.4f ms\n", getMedian(milliseconds));
}

int main(int argc, char **argv) {
  try {
    AtomicOutput::removeOnInterrupt();
    // A write beyond the limit on file sizes then fails as on a full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    Options options = parseOptions(argc, argv);
    if (options.answer)
      std::fputs(options.answer, stdout);
    else
      run(options);
    return 0;
  } catch (const std::bad_alloc &) {
    std::fputs("sparse-run: error: out of memory\n", stderr);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "sparse-run: error: %s\n",
                 AtomicOutput::hideStaging(error.what()).c_str());
  }
  return 1;
}
