/* What a model needs of <math.h>, in the x87's extended precision. No C library links here. */
#ifndef MICRODEPLOY_MATH_H
#define MICRODEPLOY_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)

typedef long double md_real;

#define MD_UNARY(name, expression)                                            \
    static inline md_real md_x87_##name(md_real x) { return expression; }     \
    static inline double name(double x) { return (double)md_x87_##name(x); }  \
    static inline float name##f(float x) { return (float)md_x87_##name(x); }
#define MD_BINARY(name, expression)                                                       \
    static inline md_real md_x87_##name(md_real x, md_real y) { return expression; }      \
    static inline double name(double x, double y) { return (double)md_x87_##name(x, y); } \
    static inline float name##f(float x, float y) { return (float)md_x87_##name(x, y); }
#define MD_ON_TOP(instruction, x) \
    __extension__({ md_real top = (x); __asm__(instruction : "+t"(top)); top; })
#define MD_ON_TWO(instruction, x, y) \
    __extension__({ md_real top = (x); __asm__(instruction : "+t"(top) : "u"((md_real)(y)) : "st(1)"); top; })

#define MD_LN2 0.693147180559945309417L

MD_UNARY(fabs, __builtin_fabsl(x))
MD_BINARY(copysign, __builtin_copysignl(x, y))
MD_BINARY(fmax, x > y || y != y ? x : y)
MD_BINARY(fmin, x < y || y != y ? x : y)
MD_UNARY(sqrt, MD_ON_TOP("fsqrt", x))
MD_BINARY(hypot, md_x87_sqrt(x * x + y * y))

MD_UNARY(nearbyint, MD_ON_TOP("frndint", x))
MD_UNARY(rint, md_x87_nearbyint(x))
MD_UNARY(floor, md_x87_nearbyint(x) - (md_x87_nearbyint(x) > x))
MD_UNARY(ceil, -md_x87_floor(-x))
MD_UNARY(trunc, md_x87_copysign(md_x87_floor(md_x87_fabs(x)), x))
MD_UNARY(round, md_x87_trunc(x + md_x87_copysign(0.5L, x)))

static inline md_real md_x87_remainder(md_real x, md_real y)
{
    unsigned short status;
    do {
        __asm__("fprem\n\tfnstsw %1" : "+t"(x), "=a"(status) : "u"(y));
    } while (status & 0x400);
    return x;
}
MD_BINARY(fmod, md_x87_remainder(x, y))

static inline md_real md_x87_power_of_two(md_real x)
{
    x = x > 16000 ? 16000 : x < -16000 ? -16000 : x;
    const md_real whole = md_x87_nearbyint(x);
    return MD_ON_TWO("fscale\n\tfstp %%st(1)", MD_ON_TOP("f2xm1", x - whole) + 1, whole);
}
MD_UNARY(exp2, md_x87_power_of_two(x))
MD_UNARY(exp, md_x87_exp2(x / MD_LN2))
MD_UNARY(expm1, md_x87_fabs(x) < 0.5L ? MD_ON_TOP("f2xm1", x / MD_LN2) : md_x87_exp(x) - 1)
MD_UNARY(log2, MD_ON_TWO("fyl2x", x, 1))
MD_UNARY(log, md_x87_log2(x) * MD_LN2)
MD_UNARY(log10, md_x87_log2(x) * 0.301029995663981195214L)
MD_UNARY(log1p, md_x87_fabs(x) < 0.25L ? MD_ON_TWO("fyl2xp1", x, MD_LN2) : md_x87_log(1 + x))

static inline md_real md_x87_power(md_real x, md_real y)
{
    const md_real size = y == 0 ? 1 : md_x87_exp2(y * md_x87_log2(md_x87_fabs(x)));
    return x >= 0 ? size : y != md_x87_trunc(y) ? NAN : md_x87_fmod(y, 2) != 0 ? -size : size;
}
MD_BINARY(pow, md_x87_power(x, y))

MD_UNARY(sin, MD_ON_TOP("fsin", x))
MD_UNARY(cos, MD_ON_TOP("fcos", x))
MD_UNARY(tan, md_x87_sin(x) / md_x87_cos(x))
MD_BINARY(atan2, MD_ON_TWO("fpatan", y, x))
MD_UNARY(atan, md_x87_atan2(x, 1))
MD_UNARY(asin, md_x87_atan2(x, md_x87_sqrt(1 - x * x)))
MD_UNARY(acos, md_x87_atan2(md_x87_sqrt(1 - x * x), x))

MD_UNARY(sinh, (md_x87_expm1(x) - md_x87_expm1(-x)) / 2)
MD_UNARY(cosh, (md_x87_exp(x) + md_x87_exp(-x)) / 2)
MD_UNARY(tanh, md_x87_expm1(2 * x) / (md_x87_expm1(2 * x) + 2))
MD_UNARY(asinh, md_x87_copysign(md_x87_log(md_x87_fabs(x) + md_x87_hypot(x, 1)), x))
MD_UNARY(acosh, md_x87_log(x + md_x87_sqrt(x * x - 1)))
MD_UNARY(atanh, (md_x87_log1p(x) - md_x87_log1p(-x)) / 2)

/* The series whose terms all have one sign, so that nothing cancels. */
static inline md_real md_x87_error_function(md_real x)
{
    if (md_x87_fabs(x) > 6) {
        return md_x87_copysign(1, x);
    }
    md_real term = x, sum = x;
    for (int odd = 3; odd < 260; odd += 2) {
        term *= 2 * x * x / odd;
        sum += term;
    }
    return sum * md_x87_exp(-x * x) * 1.128379167095512573896L;
}
MD_UNARY(erf, md_x87_error_function(x))

#endif
