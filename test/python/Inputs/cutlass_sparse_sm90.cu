// CUTLASS's sm_90a sparse GEMMs, each with CUTLASS's own compressor. The host
// code launches them through the driver API from a module made of this file's
// PTX. D = A * B, with a row-major D.

#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/kernel/gemm_universal.hpp"
#include "cutlass/transform/kernel/sparse_gemm_compressor.hpp"
#include "cutlass/util/packed_stride.hpp"

#include <string>

using cute::_1, cute::_2, cute::_32, cute::_64, cute::_128, cute::Shape;
using cutlass::half_t, cutlass::bfloat16_t, cutlass::float_e4m3_t,
    cutlass::tfloat32_t;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
namespace epilogue = cutlass::epilogue;
namespace gemm = cutlass::gemm;
namespace transform = cutlass::transform::kernel;
using Problem = Shape<int, int, int, int>;
using Sm90 = cutlass::arch::Sm90;

template <typename T, typename Result, typename LayoutA, typename LayoutB,
          typename Tile, typename Cluster_, typename Schedule,
          typename EpilogueSchedule>
struct SparseProduct {
  using Cluster = Cluster_;
  using Sum = std::conditional_t<std::is_integral_v<T>, int, float>;
  static constexpr int kAlignment = 16 / sizeof(T);
  using Epilogue = typename epilogue::collective::CollectiveBuilder<
      Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      epilogue::collective::EpilogueTileAuto, Sum, Sum, void, RowMajor, 8,
      Result, RowMajor, 8, EpilogueSchedule>::CollectiveOp;
  using Mainloop = typename gemm::collective::CollectiveBuilder<
      Sm90, cutlass::arch::OpClassSparseTensorOp, T, LayoutA, 2 * kAlignment, T,
      LayoutB, kAlignment, Sum, Tile, Cluster, gemm::collective::StageCount<3>,
      Schedule>::CollectiveOp;
  using Gemm = gemm::kernel::GemmUniversal<Problem, Mainloop, Epilogue>;
  using Config = typename Mainloop::SparseConfig;
  using Sizes =
      transform::StructuredSparseCompressorUtility<Problem, T, LayoutA, Config>;
  using Compressor =
      transform::StructuredSparseCompressor<Problem, T, LayoutA, Config, Sm90>;
};

template <typename Kernel>
CUresult launch(CUmodule module, const std::string &name,
                typename Kernel::Params params, dim3 cluster) {
  CUfunction function;
  if (CUresult status = cuModuleGetFunction(&function, module, name.c_str()))
    return status;
  unsigned bytes = Kernel::SharedStorageSize;
  cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                     bytes);
  dim3 grid = Kernel::get_grid_shape(params), block = Kernel::get_block_shape();
  CUlaunchAttribute attribute = {};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {cluster.x, cluster.y, cluster.z};
  CUlaunchConfig config{grid.x,  grid.y, grid.z,  block.x,    block.y,
                        block.z, bytes,  nullptr, &attribute, 1};
  void *arguments[] = {&params};
  return cuLaunchKernelEx(&config, function, arguments, nullptr);
}

template <typename P>
CUresult multiply(CUmodule module, const std::string &name, void *a, void *b,
                  void *d, int m, int n, int k) {
  using Gemm = typename P::Gemm;
  using T = typename Gemm::ElementB;
  Problem problem{m, n, k, 1};
  auto packed = [](auto stride, int rows, int columns) {
    return cutlass::make_cute_packed_stride(stride, {rows, columns, 1});
  };
  auto strideA = packed(typename P::Compressor::StrideA(), m, k);
  typename P::Sizes sizes(problem, strideA);
  CUdeviceptr values, metadata;
  cuMemAlloc(&values, sizes.get_compressed_tensor_A_bytes());
  cuMemAlloc(&metadata, sizes.get_tensor_E_bytes());
  if (CUresult status = launch<typename P::Compressor>(
          module, name + "_compress",
          {problem, {a, strideA, (void *)values, (void *)metadata}}, {}))
    return status;

  auto strideD = packed(typename Gemm::StrideD(), m, n);
  typename Gemm::Arguments arguments{
      gemm::GemmUniversalMode::kGemm,
      problem,
      {(T *)values, P::Config::fill_layoutA(problem), (T *)b,
       packed(typename Gemm::StrideB(), n, k), (uint8_t *)metadata,
       P::Config::fill_layoutE(problem)},
      {{1, 0}, nullptr, strideD, (typename Gemm::ElementD *)d, strideD}};
  // So few that a persistent block takes several tiles.
  arguments.hw_info.sm_count = 4;
  typename P::Cluster cluster;
  return launch<Gemm>(module, name,
                      Gemm::to_underlying_arguments(arguments, nullptr),
                      dim3(cute::get<0>(cluster), cute::get<1>(cluster)));
}

#define KERNEL(name, Kernel)                                                   \
  extern "C" __global__ __launch_bounds__(                                     \
      Kernel::MaxThreadsPerBlock,                                              \
      1) void name(const __grid_constant__ Kernel::Params params) {            \
    extern __shared__ __align__(1024) char storage[];                          \
    Kernel()(params, storage);                                                 \
  }

#define PRODUCT(name, ...)                                                     \
  using name##_t = SparseProduct<__VA_ARGS__>;                                 \
  KERNEL(name, name##_t::Gemm)                                                 \
  KERNEL(name##_compress, name##_t::Compressor)                                \
  extern "C" CUresult run_##name(CUmodule module, void *a, void *b, void *d,   \
                                 int m, int n, int k) {                        \
    return multiply<name##_t>(module, #name, a, b, d, m, n, k);                \
  }

// A 16-bit D goes through stmatrix. The bf16 operands are both transposed.
PRODUCT(f16, half_t, half_t, RowMajor, ColumnMajor, Shape<_128, _64, _64>,
        Shape<_2, _1, _1>, gemm::KernelTmaWarpSpecializedCooperative,
        epilogue::TmaWarpSpecializedCooperative)
PRODUCT(bf16, bfloat16_t, float, ColumnMajor, RowMajor, Shape<_64, _128, _64>,
        Shape<_1, _2, _1>, gemm::KernelTmaWarpSpecializedPingpong,
        epilogue::TmaWarpSpecialized)
PRODUCT(i8, int8_t, int, RowMajor, ColumnMajor, Shape<_64, _32, _128>,
        Shape<_2, _2, _1>, gemm::KernelTmaWarpSpecialized,
        epilogue::TmaWarpSpecialized)
PRODUCT(e4m3, float_e4m3_t, float, RowMajor, ColumnMajor, Shape<_64, _32, _64>,
        Shape<_1, _1, _1>, gemm::KernelTmaWarpSpecializedFP8FastAccum,
        epilogue::TmaWarpSpecialized)
PRODUCT(tf32, tfloat32_t, float, RowMajor, ColumnMajor, Shape<_64, _32, _32>,
        Shape<_1, _1, _1>, gemm::KernelTmaWarpSpecialized,
        epilogue::TmaWarpSpecialized)
