//===- run-model.c - Calls one model from several threads -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// usage: run-model DIR
//
// The model takes f32 [batch, N] and gives one f32 tensor. Thread T calls it on
// a row of T's, and the first element of each result is printed.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kNumThreads = 4 };

typedef struct {
  const SparseOptModel *model;
  float value;
  DLManagedTensor *output;
} Request;

static void *serve(void *argument) {
  Request *request = argument;
  size_t numInputs;
  const SparseOptPort *port =
      sparseOptModelGetInputs(request->model, &numInputs);
  int64_t shape[] = {1, port->shape[port->rank - 1]};
  float *row = malloc(shape[1] * sizeof(float));
  for (int64_t i = 0; i < shape[1]; ++i)
    row[i] = request->value;

  DLTensor input = {.data = row,
                    .device = {kDLCPU, 0},
                    .ndim = 2,
                    .dtype = {kDLFloat, 32, 1},
                    .shape = shape};
  if (!sparseOptModelRun(request->model, &input, 1, &request->output, 1))
    fprintf(stderr, "%s\n", sparseOptGetLastError());
  free(row);
  return NULL;
}

int main(int argc, char **argv) {
  SparseOptModelOptions options = {.numThreads = 1};
  SparseOptModel *model = sparseOptModelLoad(argv[1], &options);
  if (!model) {
    fprintf(stderr, "%s\n", sparseOptGetLastError());
    return 1;
  }

  Request requests[kNumThreads];
  pthread_t threads[kNumThreads];
  for (int i = 0; i < kNumThreads; ++i) {
    requests[i] = (Request){model, i, NULL};
    pthread_create(&threads[i], NULL, serve, &requests[i]);
  }
  for (int i = 0; i < kNumThreads; ++i)
    pthread_join(threads[i], NULL);
  sparseOptModelDestroy(model);

  for (int i = 0; i < kNumThreads; ++i) {
    DLManagedTensor *output = requests[i].output;
    if (!output)
      return 1;
    printf("%.9g\n", *(const float *)output->dl_tensor.data);
    output->deleter(output);
  }
  return 0;
}
