// The calls that gpu_bench makes of cuBLAS, behind the real header, for emulated cards.

#include <cublas_v2.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/arithmetic.h"
#include "tests/emulator/emulator.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Work = std::function<void()>;

int RunOnce(void* work) {
  (*std::unique_ptr<Work>(static_cast<Work*>(work)))();
  return 1;
}

bool OnCard(const void* halves, int64_t count) {
  return ShoalEmulatorCardOf(halves, count * sizeof(uint16_t)) >= 0;
}

}  // namespace

// NOLINTBEGIN(google-runtime-int, readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t /*handle*/, int* version) {
  *version = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int a_stride, long long a_step,
    const void* b, cudaDataType b_type, int b_stride, long long b_step, const void* beta, void* c,
    cudaDataType c_type, int c_stride, long long c_step, int batch, cublasComputeType_t sum_type,
    cublasGemmAlgo_t algorithm) {
  if (a_form != CUBLAS_OP_T || b_form != CUBLAS_OP_N || a_type != CUDA_R_16F ||
      b_type != CUDA_R_16F || c_type != CUDA_R_16F || sum_type != CUBLAS_COMPUTE_32F ||
      algorithm != CUBLAS_GEMM_DEFAULT || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (a_stride < k || b_stride < k || c_stride < m ||
      !OnCard(a, (batch - 1) * a_step + m * a_stride) ||
      !OnCard(b, (batch - 1) * b_step + n * b_stride) ||
      !OnCard(c, (batch - 1) * c_step + n * c_stride)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  auto* work = new Work([=] {
    for (int at = 0; at < batch * n * m; ++at) {
      const int row = at % m, column = at / m % n, which = at / m / n;
      const uint16_t* left = static_cast<const uint16_t*>(a) + which * a_step + row * a_stride;
      const uint16_t* right = static_cast<const uint16_t*>(b) + which * b_step + column * b_stride;
      float sum = 0;
      for (int i = 0; i < k; ++i) sum += shoal::HalfToFloat(left[i]) * shoal::HalfToFloat(right[i]);
      static_cast<uint16_t*>(c)[which * c_step + column * c_stride + row] = shoal::FloatToHalf(sum);
    }
  });
  return ShoalEmulatorEnqueue(handle->stream, RunOnce, work) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form,
                            cublasOperation_t b_form, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_stride, const void* b,
                            cudaDataType b_type, int b_stride, const void* beta, void* c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t sum_type,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, a_type, a_stride, 0,
                                    b, b_type, b_stride, 0, beta, c, c_type, c_stride, 0, 1,
                                    sum_type, algorithm);
}
// NOLINTEND(google-runtime-int, readability-inconsistent-declaration-parameter-name)
