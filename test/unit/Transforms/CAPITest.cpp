//===- CAPITest.cpp - Tests the C API of the dialect ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Dialect.h"

#include <gtest/gtest.h>

TEST(CAPI, MakesAndReadsPatterns) {
  MlirContext context = mlirContextCreateWithThreading(false);
  MlirLocation loc = mlirLocationUnknownGet(context);
  auto parse = [&](const char *text) {
    return mlirAttributeParseGet(context, mlirStringRefCreateFromCString(text));
  };

  MlirAttribute pattern = mlirASPPatternAttrGetChecked(loc, 2, 4, true);
  EXPECT_TRUE(
      mlirAttributeEqual(pattern, parse("#asp.pattern<2:4 transposable>")));
  EXPECT_TRUE(mlirTypeIDEqual(mlirAttributeGetTypeID(pattern),
                              mlirASPPatternAttrGetTypeID()));
  EXPECT_EQ(mlirASPPatternAttrGetKept(pattern), 2u);
  EXPECT_EQ(mlirASPPatternAttrGetGroupSize(pattern), 4u);
  EXPECT_TRUE(mlirASPPatternAttrIsTransposable(pattern));
  EXPECT_FALSE(mlirASPPatternAttrIsDense(pattern));
  EXPECT_TRUE(mlirASPPatternAttrIsDense(parse("#asp.pattern<dense>")));
  EXPECT_FALSE(mlirAttributeIsAASPPatternAttr(parse("unit")));
  EXPECT_TRUE(
      mlirAttributeIsNull(mlirASPPatternAttrGetChecked(loc, 4, 4, false)));
  mlirContextDestroy(context);
}
