// Runs the entry point of a model with no library at all, so that building it
// for another processor needs only clang and lld. The model has one dynamic
// size, one parameter, one input and one output.
//
// Standard input holds three 64-bit numbers (the size, and the bytes of the
// parameter and of the output), the parameter and then the input.

#include "sparse-opt/Runtime/ABI.h"

using namespace sparse_opt::abi;

extern "C" void sparse_opt_run_main(const Call *call);

#ifdef __aarch64__
enum { Read = 63, Write = 64, Exit = 93 };
static long callSystem(long number, long file, void *data, long size) {
  register long x8 asm("x8") = number, x0 asm("x0") = file, x2 asm("x2") = size;
  register void *x1 asm("x1") = data;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}
#else
enum { Read = 0, Write = 1, Exit = 60 };
static long callSystem(long number, long file, void *data, long size) {
  asm volatile("syscall"
               : "+a"(number)
               : "D"(file), "S"(data), "d"(size)
               : "rcx", "r11", "memory");
  return number;
}
#endif

static void transfer(long direction, void *data, long size) {
  char *next = static_cast<char *>(data);
  for (long count = 1; size > 0 && count > 0; next += count, size -= count)
    count = callSystem(direction, direction == Write, next, size);
}

constexpr long kBytes = 1 << 22;
alignas(kBufferAlignment) static char parameter[kBytes], input[kBytes],
    output[kBytes], workspace[kBytes];

extern "C" [[gnu::force_align_arg_pointer]] void _start() {
  int64_t header[3];
  transfer(Read, header, sizeof(header));
  transfer(Read, parameter, header[1]);
  transfer(Read, input, kBytes);

  static const void *inputs[] = {input}, *parameters[] = {parameter};
  static void *outputs[] = {output};
  static int32_t failedCheck;
  static Call call = {.inputs = inputs,
                      .outputs = outputs,
                      .parameters = parameters,
                      .workspace = workspace,
                      .failedCheck = &failedCheck,
                      .numThreads = 2};
  call.symbols = header;
  call.parallelFor = [](const Call *, Task task, const int64_t *arguments,
                        int64_t count) {
    for (int64_t index = 0; index < count; ++index)
      task(arguments, index);
  };
  sparse_opt_run_main(&call);
  transfer(Write, output, header[2]);
  callSystem(Exit, failedCheck, nullptr, 0);
}

// LLVM turns loops into calls of these.
extern "C" void *memset(char *to, int value, unsigned long size) {
  for (unsigned long i = 0; i < size; ++i)
    to[i] = static_cast<char>(value);
  return to;
}

extern "C" void *memcpy(char *to, const char *from, unsigned long size) {
  for (unsigned long i = 0; i < size; ++i)
    to[i] = from[i];
  return to;
}
