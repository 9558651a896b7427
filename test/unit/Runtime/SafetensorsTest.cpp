//===- SafetensorsTest.cpp - Tensor files ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TestSupport.h"

#include <algorithm>
#include <random>

using namespace sparse_opt;
using namespace sparse_opt::test;

namespace {

class SafetensorsTest : public FolderTest {
protected:
  SafetensorsFile read(const std::string &header, const std::string &data) {
    uint64_t length = header.size();
    writeFile(path,
              std::string(reinterpret_cast<char *>(&length), sizeof(length)) +
                  header + data);
    return SafetensorsFile(path);
  }

  static std::string describe(const char *dtype, const char *shape,
                              const char *offsets) {
    return std::string(R"({"dtype":")") + dtype + R"(","shape":)" + shape +
           R"(,"data_offsets":)" + offsets + "}";
  }

  fs::path path = folder / "tensors.safetensors";
};

TEST_F(SafetensorsTest, RoundTripsEveryTypeAligned) {
  std::mt19937 random(1);
  std::vector<char> bytes(4096);
  std::ranges::generate(bytes, random);
  TensorMap tensors = {{"scalar", {DType::F32, {}, bytes.data()}},
                       {"empty", {DType::I16, {4, 0}}}};
  for (const char *name : {"BOOL", "I8", "I16", "I32", "I64", "U8", "U16",
                           "U32", "U64", "F16", "BF16", "F32", "F64"})
    tensors[name] = {parseDType(name), {3, 7}, bytes.data() + random() % 2048};

  for (int64_t alignment : {int64_t(1), sparse_opt::abi::kBufferAlignment}) {
    writeSafetensors(path, tensors, alignment);
    SafetensorsFile file(path);
    ASSERT_EQ(file.getTensors().size(), tensors.size());
    for (const auto &[name, tensor] : file.getTensors()) {
      EXPECT_EQ(tensor.dtype, tensors.at(name).dtype);
      EXPECT_EQ(tensor.shape, tensors.at(name).shape);
      EXPECT_EQ(getValues<char>(tensor), getValues<char>(tensors.at(name)));
      EXPECT_EQ(reinterpret_cast<intptr_t>(tensor.data) %
                    std::max(alignment, getByteWidth(tensor.dtype)),
                0);
    }
  }
}

TEST_F(SafetensorsTest, SkipsMetadata) {
  SafetensorsFile file = read(R"({"__metadata__":{"k":"v"},"a":)" +
                                  describe("U8", "[2]", "[0,2]") + "}",
                              "hi");
  ASSERT_EQ(file.getTensors().size(), 1u);
  EXPECT_EQ(getValues<char>(file.getTensors().at("a")),
            std::vector({'h', 'i'}));
}

TEST_F(SafetensorsTest, RejectsMalformedHeaders) {
  auto readOne = [&](const char *dtype, const char *shape,
                     const char *offsets) {
    read(R"({"a":)" + describe(dtype, shape, offsets) + "}", "1234");
  };
  EXPECT_ERROR(readOne("C64", "[1]", "[0,4]"),
               "unsupported element type 'C64'");
  EXPECT_ERROR(readOne("F32", "[2]", "[0,4]"), "do not match its shape");
  EXPECT_ERROR(readOne("F32", "[1]", "[4,0]"), "do not match its shape");
  EXPECT_ERROR(readOne("F32", "[2]", "[0,8]"), "truncated");
  EXPECT_ERROR(readOne("F32", "[-1]", "[0,4]"), "not a list of sizes");
  EXPECT_ERROR(readOne("F32", "[1.5]", "[0,4]"), "not a list of sizes");
  EXPECT_ERROR(readOne("F32", "[4611686018427387905]", "[0,4]"), "too large");
  EXPECT_ERROR(readOne("U8", "[2]", "[2,4]"), "leave a gap");
  EXPECT_ERROR(readOne("U8", "[2]", "[0,2]"), "after its last tensor");
  std::string tensor = describe("U8", "[4]", "[0,4]");
  EXPECT_ERROR(read(R"({"a":)" + tensor + R"(,"b":)" + tensor + "}", "1234"),
               "overlap");
  for (const char *header : {"", "{", "[]", R"({"a":1})", R"({"a":{}})"})
    EXPECT_ERROR(read(header, ""), "not a valid safetensors file");
}

TEST_F(SafetensorsTest, RejectsEveryTruncation) {
  int32_t values[] = {1, 2, 3};
  writeSafetensors(path, {{"a", {DType::I32, {3}, values}}});
  for (int64_t size = fs::file_size(path) - 1; size >= 0; --size) {
    fs::resize_file(path, size);
    EXPECT_ERROR(SafetensorsFile(path), "not a valid safetensors file");
  }
}

TEST_F(SafetensorsTest, ReportsUnusablePaths) {
  EXPECT_ERROR(SafetensorsFile(path), "No such file");
  EXPECT_ERROR(SafetensorsFile(folder), "not a regular file");
  EXPECT_ERROR(writeSafetensors(folder / "absent" / "file", {}),
               "cannot write");
}

} // namespace
