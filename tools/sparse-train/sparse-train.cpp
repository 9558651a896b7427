//===- sparse-train.cpp - Trains a model under its masks ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/CompileFlags.h"
#include "sparse-opt/Driver/Train.h"

#include "llvm/Support/InitLLVM.h"

namespace cl = llvm::cl;
using namespace mlir::asp;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);

  // LLVM's own flags would be accepted, and mean nothing here.
  cl::ResetCommandLineParser();
  cl::OptionCategory compilation("Compilation options"),
      training("Training options");
  CompileFlags compileFlags(compilation);
  cl::cat shown(training);
  const TrainOptions defaults;
  cl::opt<std::string> data(
      "data", cl::Required, cl::value_desc("file"), shown,
      cl::desc("Safetensors with samples of each input, and 'labels'"));
  cl::opt<std::string> validation(
      "validation", cl::value_desc("file"), shown,
      cl::desc("Samples to measure the model on after each epoch"));
  cl::opt<std::string> loss(
      "loss", cl::Required, cl::value_desc("name"), shown,
      cl::desc("cross-entropy, mse, or distill from the dense model"));
  cl::opt<double> temperature(
      "temperature", cl::value_desc("x"), shown,
      cl::desc("Distill distributions at this temperature, not outputs"));
  cl::opt<std::string> optimizer(
      "optimizer", cl::init(defaults.optimizer), cl::value_desc("name"), shown,
      cl::desc("sgd, momentum, adam or adamw (default)"));
  cl::opt<double> rate("lr", cl::init(defaults.learningRate),
                       cl::value_desc("x"), shown,
                       cl::desc("The learning rate (default 0.001)"));
  cl::opt<double> momentum(
      "momentum", cl::init(defaults.momentum), cl::value_desc("x"), shown,
      cl::desc("For the optimizer momentum (default 0.9)"));
  cl::opt<double> weightDecay("weight-decay", cl::value_desc("x"), shown,
                              cl::desc("Weight decay (default 0)"));
  cl::list<std::string> noDecay(
      "no-decay", cl::value_desc("glob"), shown,
      cl::desc("Do not decay parameters with such a name (repeatable)"));
  cl::opt<double> clipNorm(
      "clip-norm", cl::value_desc("x"), shown,
      cl::desc("Limit the norm of all gradients together"));
  cl::opt<double> clipValue("clip-value", cl::value_desc("x"), shown,
                            cl::desc("Limit each element of a gradient"));
  cl::list<std::string> freeze(
      "freeze", cl::value_desc("glob"), shown,
      cl::desc("Do not train parameters with such a name (repeatable)"));
  cl::opt<std::string> schedule("schedule", cl::value_desc("file"), shown,
                                cl::desc("Dense-sparse-dense phases, as JSON"));
  cl::opt<int> batchSize(
      "batch-size", cl::value_desc("n"), shown,
      cl::desc("Samples in a step, over all ranks (default 32)"));
  cl::opt<int> epochs(
      "epochs", cl::value_desc("n"), shown,
      cl::desc("The epoch to stop after (default 1, or the schedule's last)"));
  cl::opt<unsigned> seed(
      "seed", cl::value_desc("n"), shown,
      cl::desc("Decides the order of the samples (default 0)"));
  cl::opt<bool> noShuffle("no-shuffle", shown,
                          cl::desc("Take the samples in the file's order"));
  cl::opt<bool> resume(
      "resume", shown,
      cl::desc("Continue from the checkpoint in the output folder"));
  cl::opt<unsigned> checkpointEvery(
      "checkpoint-every", cl::value_desc("n"), shown,
      cl::desc("Save every n steps, as well as after each epoch"));
  cl::opt<int> threads(
      "threads", cl::value_desc("n"), shown,
      cl::desc("CPU threads (default: one for each processor)"));
  cl::opt<bool> emulate("emulate", shown,
                        cl::desc("Run GPU code on the PTX emulator"));
  cl::HideUnrelatedOptions({&compilation, &training});
  cl::ParseCommandLineOptions(argc, argv,
                              "Prunes, trains and compiles a model\n");

  TrainOptions options = {.compile = compileFlags.getOptions(),
                          .data = data,
                          .validation = ifGiven(validation),
                          .loss = loss,
                          .temperature = temperature,
                          .optimizer = optimizer,
                          .learningRate = rate,
                          .momentum = momentum,
                          .weightDecay = weightDecay,
                          .noDecay = noDecay,
                          .clipNorm = clipNorm,
                          .clipValue = clipValue,
                          .freeze = freeze,
                          .schedule = ifGiven(schedule),
                          .batchSize = ifGiven(batchSize),
                          .epochs = ifGiven(epochs),
                          .seed = seed,
                          .shuffle = !noShuffle,
                          .resume = resume,
                          .checkpointInterval = checkpointEvery,
                          .numThreads = threads,
                          .emulate = emulate};
  return failed(train(options, llvm::outs(), llvm::errs()));
}
