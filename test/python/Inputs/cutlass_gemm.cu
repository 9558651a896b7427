// CUTLASS's sm_80 GEMMs as kernels that take plain pointers. D = A * B, with a
// row-major A and a row-major D of 32 bits.

#include "cutlass/gemm/device/gemm.h"
#include "cutlass/gemm/device/gemm_sparse.h"

using namespace cutlass;
using gemm::GemmShape;
using layout::ColumnMajor;
using layout::RowMajor;

template <typename T>
using Sum = std::conditional_t<std::is_integral_v<T>, int, float>;
template <typename T>
using Epilogue = epilogue::thread::LinearCombination<Sum<T>, 4, Sum<T>, Sum<T>>;
using Swizzle = gemm::threadblock::GemmIdentityThreadblockSwizzle<>;

/// A shape whose depth is given in bytes.
template <typename T, int M, int N, int Bytes>
using Shape = GemmShape<M, N, Bytes / sizeof(T)>;

template <typename T, typename LayoutB>
using Sparse = typename gemm::device::SparseGemm<
    T, RowMajor, T, LayoutB, Sum<T>, RowMajor, Sum<T>, arch::OpClassTensorOp,
    arch::Sm80, Shape<T, 64, 64, 128>, Shape<T, 32, 32, 128>,
    Shape<T, 16, 8, 64>, Epilogue<T>, Swizzle, 3>::GemmKernel;

template <typename T, typename LayoutB>
using Dense = typename gemm::device::Gemm<
    T, RowMajor, T, LayoutB, Sum<T>, RowMajor, Sum<T>, arch::OpClassTensorOp,
    arch::Sm80, Shape<T, 64, 64, 128>, Shape<T, 32, 32, 128>,
    Shape<T, 16, 8, 32>, Epilogue<T>, Swizzle, 3>::GemmKernel;

template <typename Kernel, typename... Operands>
__device__ void multiply(gemm::GemmCoord size, Operands... operands) {
  extern __shared__ __align__(16) char storage[];
  static_assert(sizeof(typename Kernel::SharedStorage) <= 48 * 1024);
  typename Kernel::Params params(size, {int(gridDim.x), int(gridDim.y), 1},
                                 operands..., {1, 0});
  Kernel()(params,
           *reinterpret_cast<typename Kernel::SharedStorage *>(storage));
}

template <typename T, typename LayoutB>
__device__ void sparse(T *a, T *b, Sum<T> *d, void *e, int m, int n, int k) {
  using Kernel = Sparse<T, LayoutB>;
  TensorRef<Sum<T>, RowMajor> result(d, n);
  multiply<Kernel>(
      {m, n, k}, TensorRef<T, RowMajor>(a, k / 2),
      TensorRef<T, LayoutB>(b, LayoutB::packed({k, n})), result, result,
      typename Kernel::TensorRefE(
          static_cast<typename Kernel::ElementE *>(e),
          Kernel::LayoutE::packed({m, k / 2 / Kernel::kElementsPerElementE})));
}

template <typename T, typename LayoutB>
__device__ void dense(T *a, T *b, Sum<T> *d, void *, int m, int n, int k) {
  TensorRef<Sum<T>, RowMajor> result(d, n);
  multiply<Dense<T, LayoutB>>({m, n, k}, TensorRef<T, RowMajor>(a, k),
                              TensorRef<T, LayoutB>(b, LayoutB::packed({k, n})),
                              result, result);
}

#define KERNEL(name, function, T, LayoutB)                                     \
  extern "C" __global__ void name(T *a, T *b, Sum<T> *d, void *e, int m,       \
                                  int n, int k) {                              \
    function<T, LayoutB>(a, b, d, e, m, n, k);                                 \
  }

// A row-major B is read with ldmatrix.trans.
KERNEL(sparse_f16, sparse, half_t, ColumnMajor)
KERNEL(sparse_bf16, sparse, bfloat16_t, RowMajor)
KERNEL(sparse_i8, sparse, int8_t, ColumnMajor)
KERNEL(sparse_tf32, sparse, tfloat32_t, ColumnMajor)
KERNEL(dense_i8, dense, int8_t, ColumnMajor)
KERNEL(dense_tf32, dense, tfloat32_t, ColumnMajor)
KERNEL(dense_f16, dense, half_t, RowMajor)
KERNEL(dense_bf16, dense, bfloat16_t, ColumnMajor)
