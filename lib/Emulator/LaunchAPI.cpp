//===- LaunchAPI.cpp - Launches and graphs --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <cstring>
#include <span>

namespace sparse_opt::emulator {

static void checkKernel(const Kernel *handle) {
  for (const std::unique_ptr<Module> &module : primary.modules)
    for (const Kernel &kernel : module->kernels)
      if (&kernel == handle)
        return;
  fail(Status::InvalidHandle, "the function is not in a loaded module");
}

static void checkLimits(const Launch &launch) {
  const Kernel &kernel = launch.kernel;
  auto reject = [&](auto... why) {
    fail(Status::InvalidValue, "kernel '", kernel.name, "': ", why...);
  };
  auto checkSize = [&](const char *name, Dim3 size, Dim3 limit) {
    for (unsigned axis = 0; axis < 3; ++axis)
      if (size[axis] == 0 || size[axis] > limit[axis])
        reject(name, " size ", size[axis], " along ", "xyz"[axis],
               " is not between 1 and ", limit[axis]);
  };
  checkSize("grid", launch.gridSize, kMaxGridSize);
  checkSize("block", launch.blockSize, kMaxBlockSize);
  checkSize("cluster", launch.clusterSize, {16, 16, 16});

  uint64_t maxThreads = kMaxThreadsPerBlock;
  if (kernel.maxBlockSize)
    maxThreads = std::min(maxThreads, getVolume(*kernel.maxBlockSize));
  if (getVolume(launch.blockSize) > maxThreads)
    reject(getVolume(launch.blockSize),
           " threads per block exceed the limit of ", maxThreads);
  if (kernel.requiredBlockSize && *kernel.requiredBlockSize != launch.blockSize)
    reject("the block size differs from .reqntid");

  size_t maxBytes = kernel.maxDynamicSharedBytes.value_or(
      kDefaultSharedBytes - kernel.staticSharedBytes);
  if (launch.dynamicSharedBytes > maxBytes)
    reject(launch.dynamicSharedBytes,
           " bytes of dynamic shared memory exceed the limit of ", maxBytes,
           "; cuFuncSetAttribute sets it");
}

static void checkCluster(const Launch &launch) {
  const Kernel &kernel = launch.kernel;
  auto reject = [&](auto... why) {
    fail(Status::InvalidClusterSize, "kernel '", kernel.name, "': ", why...);
  };
  unsigned maxBlocks = kernel.allowsLargeClusters ? 16 : 8;
  if (getVolume(launch.clusterSize) > maxBlocks)
    reject("a cluster has at most ", maxBlocks, " blocks");
  if (kernel.requiredClusterSize.value_or(launch.clusterSize) !=
      launch.clusterSize)
    reject("the cluster size differs from .reqnctapercluster");
  for (unsigned axis = 0; axis < 3; ++axis)
    if (launch.gridSize[axis] % launch.clusterSize[axis])
      reject("the grid is no whole number of clusters along ", "xyz"[axis]);
}

static Launch describeLaunch(const LaunchConfig &config, const Kernel *kernel) {
  checkKernel(kernel);
  std::optional<Dim3> clusterSize = kernel->requiredClusterSize;
  bool overlaps = false;
  for (const auto &[id, values] :
       std::span(config.attributes, config.numAttributes)) {
    if (id == LaunchAttribute::ClusterSize)
      clusterSize = {values[0], values[1], values[2]};
    else if (id == LaunchAttribute::ProgrammaticStreamSerialization)
      overlaps = values[0];
    else
      fail(Status::NotSupported, "launch attribute ", id, " is not emulated");
  }
  if (kernel->needsCluster && !clusterSize)
    fail(Status::InvalidClusterSize, "kernel '", kernel->name,
         "' needs a cluster size");
  Launch launch{*kernel,
                config.gridSize,
                config.blockSize,
                clusterSize.value_or(Dim3{1, 1, 1}),
                config.sharedBytes,
                overlaps,
                std::vector<uint8_t>(kernel->parameterBytes)};
  checkLimits(launch);
  checkCluster(launch);
  return launch;
}

Status cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  constexpr int maxDynamicSharedSize = 8, preferredSharedCarveout = 9,
                nonPortableClusterSizeAllowed = 14;
  return inContext([&] {
    checkKernel(kernel);
    if (attribute == preferredSharedCarveout)
      return;
    if (attribute == nonPortableClusterSizeAllowed) {
      kernel->allowsLargeClusters = value;
      return;
    }
    if (attribute != maxDynamicSharedSize)
      fail(Status::InvalidValue, "function attribute ", attribute,
           " cannot be set");
    // Code for an older architecture must also fit on an A100.
    size_t limit = kernel->architecture < 90 ? 163 * 1024 : kMaxSharedBytes;
    if (value < 0 || value + kernel->staticSharedBytes > limit)
      fail(Status::InvalidValue, "kernel '", kernel->name, "' cannot have ",
           value, " bytes of dynamic shared memory; a block has at most ",
           limit);
    kernel->maxDynamicSharedBytes = value;
  });
}

Status cuOccupancyMaxActiveClusters(int *count, Kernel *kernel,
                                    const LaunchConfig *config) {
  return inContext([&] {
    *nonNull(count) = countResidentClusters(
        primary.device, describeLaunch(*nonNull(config), kernel));
  });
}

Status cuLaunchKernelEx(const LaunchConfig *config, Kernel *kernel,
                        void **parameters, void **extra) {
  return enqueue(config ? config->stream : nullptr, [&] {
    Launch launch = describeLaunch(*nonNull(config), kernel);
    if (extra)
      fail(Status::InvalidValue,
           "parameters passed through 'extra' are not emulated");
    for (auto [offset, size] : kernel->parameters)
      std::memcpy(launch.parameters.data() + offset,
                  nonNull(*nonNull(parameters++)), size);
    return [launch, kernel]() mutable {
      checkKernel(kernel);
      run(primary.device, launch);
    };
  });
}

Status cuLaunchKernel(Kernel *kernel, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Stream *stream,
                      void **parameters, void **extra) {
  LaunchConfig config{
      {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, stream};
  return cuLaunchKernelEx(&config, kernel, parameters, extra);
}

Status cuStreamBeginCapture_v2(Stream *stream, int) {
  return inContext([&] {
    Stream &queue = getStream(stream);
    if (&queue == &primary.defaultStream)
      fail(Status::StreamCaptureUnsupported, "cannot capture a default stream");
    if (queue.capture)
      fail(Status::IllegalState, "the stream is already being captured");
    queue.capture = std::make_unique<Graph>();
  });
}

Status cuStreamEndCapture(Stream *stream, Graph **graph) {
  return inContext([&] {
    std::unique_ptr<Graph> &capture = getStream(stream).capture;
    if (!capture)
      fail(Status::IllegalState, "the stream is not being captured");
    *nonNull(graph) = capture.get();
    primary.graphs.push_back(std::move(capture));
  });
}

static auto findGraph(Graph *graph, bool isExecutable) {
  auto found = findHandle(primary.graphs, graph);
  if (graph->isExecutable != isExecutable)
    fail(Status::InvalidHandle, "a CUgraph and a CUgraphExec are mixed up");
  return found;
}

Status cuGraphInstantiateWithFlags(Graph **executable, Graph *graph,
                                   uint64_t flags) {
  return inContext([&] {
    findGraph(graph, /*isExecutable=*/false);
    if (flags)
      fail(Status::NotSupported, "the flags of a graph are not emulated");
    *nonNull(executable) =
        primary.graphs.emplace_back(new Graph{graph->work, true}).get();
  });
}

Status cuGraphLaunch(Graph *executable, Stream *stream) {
  return inContext([&] {
    findGraph(executable, /*isExecutable=*/true);
    if (getStream(stream).capture)
      fail(Status::StreamCaptureUnsupported, "cannot capture a graph's launch");
    ++primary.device.counts.graphLaunches;
    for (const Work &work : executable->work)
      work();
  });
}

Status cuGraphDestroy(Graph *graph) {
  return inContext(
      [&] { primary.graphs.erase(findGraph(graph, /*isExecutable=*/false)); });
}

Status cuGraphExecDestroy(Graph *executable) {
  return inContext([&] {
    primary.graphs.erase(findGraph(executable, /*isExecutable=*/true));
  });
}

} // namespace sparse_opt::emulator
