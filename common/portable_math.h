#ifndef SHOAL_COMMON_PORTABLE_MATH_H_
#define SHOAL_COMMON_PORTABLE_MATH_H_

// libm's results vary with its version and the CPU. These use only IEEE basic operations, so every
// host gets the same bits. They are accurate to about 1e-14.
namespace shoal::portable {

double Exp(double x);
double Log(double x);  // x is positive and finite.
inline double Pow(double base, double exponent) { return Exp(exponent * Log(base)); }

struct SinCos {
  double sin;
  double cos;
};
SinCos SinCosOf(double angle);  // |angle| is under 2^27.

}  // namespace shoal::portable

#endif  // SHOAL_COMMON_PORTABLE_MATH_H_
