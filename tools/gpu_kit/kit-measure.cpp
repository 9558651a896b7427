//===- kit-measure.cpp - Checks and times kernels for the kit -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A worker, as workers.py describes them, in one of two forms:
//
//     kit-measure gpu|emulator trials FOLDER INDEX...
//     kit-measure gpu|emulator model FOLDER INPUT OUTPUT 0
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Safetensors.h"
#include "sparse-opt/Tuning/Trials.h"

#include <iostream>
#include <nlohmann/json.hpp>

using namespace sparse_opt;
using nlohmann::json;

static void report(json line, std::optional<double> microseconds = {}) {
  if (microseconds)
    line["microseconds"] = *microseconds;
  std::cout << line << std::endl;
}

static void runTrials(const std::string &folder, ModelOptions options,
                      std::span<const std::string> indices) {
  TrialRunner runner(folder, options);
  report({{"ready", true}});
  for (const std::string &index : indices) {
    const Trial &trial = runner.getSet().trials.at(std::stoul(index));
    Measurement result = runner.run(trial);
    json line = {
        {"error", result.error},
        {"weight_bytes", runner.getSet().getWeightBytes(trial.layout)}};
    if (!result.isCorrect)
      line["failure"] = "wrong results";
    report(line, result.microseconds);
  }
}

static void runModel(const std::string &folder, ModelOptions options,
                     const std::string &input, const std::string &output) {
  SafetensorsFile inputs(input);
  ExecutionContext context((Model(folder, options)));
  report({{"ready", true}});
  Results results;
  std::optional<double> microseconds =
      context.timeKernels(inputs.getTensors(), results);
  writeSafetensors(output, results.getTensors());
  report(json::object(), microseconds);
}

int main(int argc, char **argv) {
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() < 4 || (words[1] != "trials" && words.size() != 6))
      throw Error("this program is run by the kit's script");
    ModelOptions options = {.emulate = words[0] == "emulator"};
    if (words[1] == "trials")
      runTrials(words[2], options, std::span(words).subspan(3));
    else
      runModel(words[2], options, words[3], words[4]);
    return 0;
  } catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
