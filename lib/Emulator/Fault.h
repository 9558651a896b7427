//===- Fault.h - Errors of the emulated device ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_FAULT_H
#define SPARSE_OPT_LIB_EMULATOR_FAULT_H

#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace sparse_opt::emulator {

/// The values of `CUresult` that the emulator returns.
enum class Status : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
  StreamCaptureUnsupported = 900,
  InvalidClusterSize = 912,
};

/// Thrown anywhere in the emulator and caught at the driver API.
struct Fault : std::runtime_error {
  Fault(Status status, const std::string &message)
      : std::runtime_error(message), status(status) {}
  Status status;
};

/// Prints an integer in hexadecimal.
struct Hex {
  uint64_t value;
  friend std::ostream &operator<<(std::ostream &os, Hex hex) {
    return os << "0x" << std::hex << hex.value << std::dec;
  }
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status status,
                                                 Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Fault(status, message.str());
}

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_FAULT_H
