/* <math.h> for Zig, which has no C library for bare metal. */
#ifndef MICRODEPLOY_MATH_H
#define MICRODEPLOY_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)

#define MD_UNARY(name)     \
    double name(double x); \
    float name##f(float x);
#define MD_BINARY(name)              \
    double name(double x, double y); \
    float name##f(float x, float y);

/* Zig's run-time library has these. */
MD_UNARY(ceil) MD_UNARY(cos) MD_UNARY(exp) MD_UNARY(exp2) MD_UNARY(fabs) MD_UNARY(floor)
MD_UNARY(log) MD_UNARY(log10) MD_UNARY(log2) MD_UNARY(round) MD_UNARY(sin) MD_UNARY(sqrt)
MD_UNARY(tan) MD_UNARY(trunc) MD_BINARY(fmax) MD_BINARY(fmin) MD_BINARY(fmod)

/* math.c has these. */
MD_UNARY(acos) MD_UNARY(acosh) MD_UNARY(asin) MD_UNARY(asinh) MD_UNARY(atan) MD_UNARY(atanh)
MD_UNARY(cosh) MD_UNARY(erf) MD_UNARY(expm1) MD_UNARY(log1p) MD_UNARY(nearbyint) MD_UNARY(rint)
MD_UNARY(sinh) MD_UNARY(tanh) MD_BINARY(atan2) MD_BINARY(copysign) MD_BINARY(hypot) MD_BINARY(pow)

#undef MD_UNARY
#undef MD_BINARY

#endif
