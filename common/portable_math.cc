#include "common/portable_math.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace shoal::portable {
namespace {

// Constants split so that a whole multiple of the first part is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
constexpr double kHalfPiHigh = 0x1.921fb5p0;
constexpr double kHalfPiMiddle = 0x1.110b46p-26;
constexpr double kHalfPiLow = 0x1.1a62633145c07p-54;

}  // namespace

double Exp(double x) {
  if (std::isnan(x)) return x;
  if (x < -745) return 0;
  if (x > 709) return std::numeric_limits<double>::infinity();
  const double twos = std::floor(x * std::numbers::log2e + 0.5);
  const double rest = (x - twos * kLn2High) - twos * kLn2Low;
  double sum = 1;
#pragma GCC unroll 13
  for (int n = 13; n >= 1; --n) sum = 1 + sum * (rest * (1.0 / n));
  return std::ldexp(sum, static_cast<int>(twos));
}

double Log(double x) {
  int twos = 0;
  double mantissa = std::frexp(x, &twos);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --twos;
  }
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int n = 23; n >= 1; n -= 2) sum = 1.0 / n + sum * (ratio * ratio);
  return twos * kLn2High + (twos * kLn2Low + 2 * ratio * sum);
}

SinCos SinCosOf(double angle) {
  const double quarters = std::floor(angle * (2 * std::numbers::inv_pi) + 0.5);
  const double rest =
      ((angle - quarters * kHalfPiHigh) - quarters * kHalfPiMiddle) - quarters * kHalfPiLow;
  const double square = rest * rest;
  double sin = 1;
  double cos = 1;
#pragma GCC unroll 8
  for (int n = 16; n >= 2; n -= 2) {
    sin = 1 - sin * (square * (1.0 / (n * (n + 1))));
    cos = 1 - cos * (square * (1.0 / (n * (n - 1))));
  }
  sin *= rest;
  switch (static_cast<int64_t>(quarters) & 3) {
    case 0:
      return {sin, cos};
    case 1:
      return {cos, -sin};
    case 2:
      return {-sin, -cos};
    default:
      return {-cos, sin};
  }
}

}  // namespace shoal::portable
