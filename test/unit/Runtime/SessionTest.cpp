//===- SessionTest.cpp - Sessions and interruptions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Session.h"

#include "ModelFixture.h"
#include "sparse-opt/Runtime/Interrupt.h"

#include <thread>

using namespace sparse_opt;
using namespace sparse_opt::test;

using SessionTest = ModelTest;

static const TensorView &getY(const std::shared_ptr<const Results> &results) {
  return results->getTensors().at("y");
}

TEST_F(SessionTest, ReusesResultsOnlyOnceTheyAreReleased) {
  Sample first(9), second(8);
  std::shared_ptr<const Results> kept;
  {
    Session session(Model(folder), 1);
    kept = session.run(first.inputs);
    const void *released = getY(session.run(second.inputs)).data;
    EXPECT_NE(released, getY(kept).data);
    EXPECT_ERROR(session.run({}), "missing input");
    EXPECT_EQ(getY(session.run(second.inputs)).data, released);
  }
  EXPECT_EQ(getValues<float>(getY(kept)), first.y);
}

TEST_F(SessionTest, StopsWhenInterruptedAndThenWorksAgain) {
  Session session(Model(folder), 2);
  Sample sample(100);
  {
    int numQuestions = 0;
    InterruptScope scope([&] { return ++numQuestions == 2; });
    auto runForEver = [&] {
      while (true)
        EXPECT_EQ(getValues<float>(getY(session.run(sample.inputs))), sample.y);
    };
    EXPECT_ERROR(runForEver(), "interrupted");
    EXPECT_EQ(numQuestions, 2);
    std::jthread([] { EXPECT_FALSE(isInterrupted()); }).join();
  }
  EXPECT_EQ(getValues<float>(getY(session.run(sample.inputs))), sample.y);
}
