// CUTLASS's sm_80 GEMMs as kernels that take plain pointers. D = A * B, with a
// row-major A and a row-major f32 D.

#include "cutlass/gemm/device/gemm.h"
#include "cutlass/gemm/device/gemm_sparse.h"

using namespace cutlass;
using gemm::GemmShape;
using layout::ColumnMajor;
using layout::RowMajor;

using Epilogue = epilogue::thread::LinearCombination<float, 4, float, float>;
using Swizzle = gemm::threadblock::GemmIdentityThreadblockSwizzle<>;

template <typename T, typename LayoutB>
using Sparse = typename gemm::device::SparseGemm<
    T, RowMajor, T, LayoutB, float, RowMajor, float, arch::OpClassTensorOp,
    arch::Sm80, GemmShape<64, 64, 64>, GemmShape<32, 32, 64>,
    GemmShape<16, 8, 32>, Epilogue, Swizzle, 3>::GemmKernel;

template <typename T, typename LayoutB>
using Dense = typename gemm::device::Gemm<
    T, RowMajor, T, LayoutB, float, RowMajor, float, arch::OpClassTensorOp,
    arch::Sm80, GemmShape<64, 64, 64>, GemmShape<32, 32, 64>,
    GemmShape<16, 8, 16>, Epilogue, Swizzle, 3>::GemmKernel;

template <typename Kernel, typename... Operands>
__device__ void multiply(gemm::GemmCoord size, Operands... operands) {
  extern __shared__ __align__(16) char storage[];
  static_assert(sizeof(typename Kernel::SharedStorage) <= 48 * 1024);
  typename Kernel::Params params(size, {int(gridDim.x), int(gridDim.y), 1},
                                 operands..., {1.0f, 0.0f});
  Kernel()(params,
           *reinterpret_cast<typename Kernel::SharedStorage *>(storage));
}

template <typename T, typename LayoutB>
__device__ void sparse(T *a, T *b, float *d, uint16_t *e, int m, int n, int k) {
  using Kernel = Sparse<T, LayoutB>;
  TensorRef<float, RowMajor> result(d, n);
  multiply<Kernel>(
      {m, n, k}, TensorRef<T, RowMajor>(a, k / 2),
      TensorRef<T, LayoutB>(b, LayoutB::packed({k, n})), result, result,
      typename Kernel::TensorRefE(e, Kernel::LayoutE::packed({m, k / 16})));
}

template <typename T, typename LayoutB>
__device__ void dense(T *a, T *b, float *d, uint16_t *, int m, int n, int k) {
  TensorRef<float, RowMajor> result(d, n);
  multiply<Dense<T, LayoutB>>({m, n, k}, TensorRef<T, RowMajor>(a, k),
                              TensorRef<T, LayoutB>(b, LayoutB::packed({k, n})),
                              result, result);
}

#define KERNEL(name, function, T, LayoutB)                                     \
  extern "C" __global__ void name(T *a, T *b, float *d, uint16_t *e, int m,    \
                                  int n, int k) {                              \
    function<T, LayoutB>(a, b, d, e, m, n, k);                                 \
  }

// A row-major B is read with ldmatrix.trans.
KERNEL(sparse_f16, sparse, half_t, ColumnMajor)
KERNEL(sparse_bf16, sparse, bfloat16_t, RowMajor)
KERNEL(dense_f16, dense, half_t, RowMajor)
KERNEL(dense_bf16, dense, bfloat16_t, ColumnMajor)
