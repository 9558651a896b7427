//===- ProgressBar.cpp - Progress through an epoch ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProgressBar.h"

#include "llvm/Support/Format.h"

#include <algorithm>

using namespace mlir::asp;
using namespace std::chrono_literals;

static constexpr char kEraseLine[] = "\r\033[K";

ProgressBar::ProgressBar(llvm::raw_ostream &os, std::string title,
                         int64_t numSteps)
    : os(os), title(std::move(title)), numSteps(numSteps) {}

ProgressBar::~ProgressBar() {
  if (isShown)
    os << kEraseLine;
}

void ProgressBar::advance(int64_t stepsDone, double loss) {
  Clock::time_point now = Clock::now();
  milliseconds.push_back((now - std::exchange(lastStep, now)) / 1.0ms);
  if (!isShown || now - lastDrawn < 100ms)
    return;
  lastDrawn = now;
  constexpr size_t kWidth = 24;
  size_t filled = kWidth * stepsDone / numSteps;
  os << kEraseLine << title << " [" << std::string(filled, '#')
     << std::string(kWidth - filled, '.') << "] " << stepsDone << '/'
     << numSteps
     << llvm::format("  loss %.4g  %.0f s left", loss,
                     double(numSteps - stepsDone) * milliseconds.back() / 1000);
  os.flush();
}

double ProgressBar::getMedianMilliseconds() {
  auto middle = milliseconds.begin() + std::ssize(milliseconds) / 2;
  std::ranges::nth_element(milliseconds, middle);
  return *middle;
}
