//===- Fixture.cpp - Running PTX in a test --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

namespace sparse_opt::emulator {

void EmulatorTest::SetUp() {
  Context *context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
}

void EmulatorTest::TearDown() { check(cuDevicePrimaryCtxRelease_v2(0)); }

void EmulatorTest::check(Status status) {
  const char *message = nullptr;
  cuGetErrorString(status, &message);
  if (status != Status::Success)
    throw std::runtime_error(message);
}

uint64_t EmulatorTest::getCount(const std::string &name) {
  std::string line = sparseOptEmulatorCounts();
  return std::stoull(line.substr(line.find(name + "=") + name.size() + 1));
}

Kernel *EmulatorTest::load(const std::string &body, unsigned stride) {
  std::string ptx = R"(.version 8.5
    .target sm_80
    .address_size 64
    .extern .shared .align 16 .b8 dynamic[];
    .const .align 4 .u32 table[3] = {11, -1, 0x21};
    .visible .entry test(.param .u64 .ptr .align 1 in, .param .u64 out) {
      .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<20>, %t, %s, %w;
      .reg .b64 %d<4>, %in, %out, %x, %y;
      ld.param.u64 %in, [in]; ld.param.u64 %out, [out];
      mov.u32 %t, %tid.x; mov.u32 %s, dynamic; mad.lo.u32 %w, %t, 4, %s;
      mul.wide.u32 %x, %t, )" +
                    std::to_string(4 * stride) + R"(;
      add.u64 %y, %x, %out; add.u64 %x, %x, %in;
      )" + body + "\nret; }";
  Module *module = nullptr;
  Kernel *kernel = nullptr;
  check(cuModuleLoadData(&module, ptx.c_str()));
  check(cuModuleGetFunction(&kernel, module, "test"));
  return kernel;
}

Status EmulatorTest::launch(Kernel *kernel, Shape shape, DevicePointer in,
                            DevicePointer out) {
  void *parameters[] = {&in, &out};
  LaunchAttribute attributes[] = {
      {LaunchAttribute::ClusterSize, {shape.clusterSize, 1, 1}},
      {LaunchAttribute::ProgrammaticStreamSerialization, {shape.overlaps}}};
  LaunchConfig config{{shape.blocks, 1, 1},
                      {shape.threads, 1, 1},
                      shape.dynamicSharedBytes,
                      nullptr,
                      attributes,
                      2};
  return cuLaunchKernelEx(&config, kernel, parameters, nullptr);
}

DevicePointer EmulatorTest::allocate(size_t words) {
  DevicePointer pointer = 0;
  check(cuMemAlloc_v2(&pointer, 4 * words));
  return pointer;
}

DevicePointer EmulatorTest::upload(const Words &words) {
  DevicePointer pointer = allocate(words.size());
  check(cuMemcpyHtoD_v2(pointer, words.data(), 4 * words.size()));
  return pointer;
}

Words EmulatorTest::run(const std::string &body, const Words &input,
                        size_t outputWords, Shape shape, unsigned stride) {
  Words output(outputWords);
  DevicePointer out = upload(output);
  check(launch(load(body, stride), shape, upload(input), out));
  check(cuMemcpyDtoH_v2(output.data(), out, 4 * outputWords));
  return output;
}

testing::AssertionResult EmulatorTest::faults(const std::string &body,
                                              const std::string &cause,
                                              Shape shape) {
  try {
    check(launch(load(body), shape, upload(Words(256)), allocate(256)));
  } catch (const std::runtime_error &error) {
    return testing::AssertionResult(std::string(error.what()).find(cause) !=
                                    std::string::npos)
           << error.what();
  }
  return testing::AssertionFailure() << "the kernel ran";
}

Words EmulatorTest::getRandomWords(size_t count) {
  Words words(count);
  for (uint32_t &word : words)
    word = random();
  return words;
}

} // namespace sparse_opt::emulator
