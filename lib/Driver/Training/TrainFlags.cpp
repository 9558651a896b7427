//===- TrainFlags.cpp - The flags of sparse-train -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Flags.h"
#include "sparse-opt/Driver/Train.h"

using namespace mlir;
using namespace mlir::asp;

std::vector<Flag> asp::listFlags(TrainOptions &options) {
  return {
      {"data", "file", &options.data,
       "Safetensors with samples of each input, and 'labels'",
       /*isRequired=*/true},
      {"validation", "file", &options.validation,
       "Samples to measure the model on after each epoch"},
      {"loss", "name", &options.loss,
       "cross-entropy, mse, or distill from the dense model",
       /*isRequired=*/true},
      {"teacher", "model", &options.teacher,
       "Distill from this model, as when the one to train is already pruned"},
      {"temperature", "x", &options.temperature,
       "Distill distributions at this temperature, not outputs"},
      {"optimizer", "name", &options.optimizer,
       "sgd, momentum, adam or adamw (default)"},
      {"lr", "x", &options.learningRate,
       "The learning rate (default 0.001); after calibration, its peak"},
      {"momentum", "x", &options.momentum,
       "For the optimizer momentum (default 0.9)"},
      {"weight-decay", "x", &options.weightDecay, "Weight decay (default 0)"},
      {"no-decay", "glob", &options.noDecay,
       "Do not decay parameters with such a name (repeatable)"},
      {"clip-norm", "x", &options.clipNorm,
       "Limit the norm of all gradients together"},
      {"clip-value", "x", &options.clipValue,
       "Limit each element of a gradient"},
      {"freeze", "glob", &options.freeze,
       "Do not train parameters with such a name (repeatable)"},
      {"schedule", "file", &options.schedule,
       "Dense-sparse-dense phases, as JSON"},
      {"batch-size", "n", &options.batchSize,
       "Samples in a step, over all ranks (default 32, or 16 after "
       "calibration)"},
      {"epochs", "n", &options.epochs,
       "The epoch to stop after (default 1, or the schedule's last)"},
      {"seed", "n", &options.seed,
       "Decides the order of the samples (default 0)"},
      {"no-shuffle", "", &options.shuffle,
       "Take the samples in the file's order"},
      {"resume", "", &options.resume,
       "Continue from the checkpoint in the output folder"},
      {"checkpoint-every", "n", &options.checkpointInterval,
       "Save every n steps, as well as after each epoch"},
      {"threads", "n", &options.numThreads,
       "CPU threads (default: one for each processor)"},
      {"emulate", "", &options.emulate, "Run GPU code on the PTX emulator"},
  };
}
