#ifndef SHOAL_BENCH_CUBLAS_H_
#define SHOAL_BENCH_CUBLAS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/workloads.h"

namespace shoal {

// `batch` products of f16 [tokens][cols] by f16 [rows][cols], summed in float and stored as f16.
struct Gemm {
  int rows;
  int cols;
  int tokens;
  int batch = 1;

  auto operator<=>(const Gemm&) const = default;
};

// NVIDIA's matrix library, as a yardstick. Building needs neither it nor its headers.
class Cublas {
 public:
  // Loads `file`, or if that is empty the system's, and checks one product. It queues on `card`.
  static absl::StatusOr<std::unique_ptr<Cublas>> Open(const std::string& file, Device& card);
  ~Cublas();

  int version() const { return version_; }
  // The first error of any call.
  const absl::Status& status() const { return status_; }

  // Each call does all of `gemms`.
  Workload WorkloadOf(Rig& rig, const std::vector<Gemm>& gemms);

 private:
  struct Functions;
  struct Operands {
    Gemm gemm;
    const uint16_t* weights;
    const uint16_t* x;
    uint16_t* out;
  };

  Cublas();
  void Check(int result, const char* call);
  void Multiply(const Operands& operands);
  absl::Status CheckOneProduct(Device& card);

  std::unique_ptr<Functions> functions_;
  void* handle_ = nullptr;
  int version_ = 0;
  absl::Status status_;
};

}  // namespace shoal

#endif  // SHOAL_BENCH_CUBLAS_H_
