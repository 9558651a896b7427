//===- TrialSet.cpp - The description of compiled trials ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Tuning/Trials.h"

#include <fstream>
#include <nlohmann/json.hpp>

using namespace sparse_opt;

namespace sparse_opt {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FragmentLayout, format, sparse, scaleDepth,
                                   symmetric, rowMultiple, spqr)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, schedule, entryPoint, layout, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrialSet, operands, sparse, group, symmetric,
                                   features, depth, spqr, trials)
} // namespace sparse_opt

static constexpr char kTrialsFile[] = "trials.json";

TrialSet TrialSet::read(const std::filesystem::path &folder) {
  try {
    return nlohmann::json::parse(std::ifstream(folder / kTrialsFile));
  } catch (const nlohmann::json::exception &error) {
    throw Error("cannot read ", folder / kTrialsFile, ": ", error.what());
  }
}

void TrialSet::write(const std::filesystem::path &folder) const {
  std::ofstream file(folder / kTrialsFile);
  if (!(file << nlohmann::json(*this) << std::endl))
    throw Error("cannot write ", folder / kTrialsFile);
}

DType TrialSet::getInputType() const {
  return operands == OperandFormat::F8E4M3 || operands == OperandFormat::I8
             ? DType::I8
             : getOutputType();
}

DType TrialSet::getOutputType() const {
  switch (operands) {
  case OperandFormat::F16:
  case OperandFormat::F8E4M3:
    return DType::F16;
  case OperandFormat::BF16:
    return DType::BF16;
  case OperandFormat::TF32:
    return DType::F32;
  case OperandFormat::I8:
    break;
  }
  return DType::I32;
}
