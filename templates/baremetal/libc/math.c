/* The functions that Zig's run-time library lacks. They work in double, to be right as floats. */
#include <math.h>

#define PI 3.14159265358979323846
#define UNARY(name, expression)                  \
    double name(double x) { return expression; } \
    float name##f(float x) { return (float)name((double)x); }
#define BINARY(name, expression)                           \
    double name(double x, double y) { return expression; } \
    float name##f(float x, float y) { return (float)name((double)x, (double)y); }

static double round_to_even(double x)
{
    return fabs(x - trunc(x)) == 0.5 ? 2 * round(x / 2) : round(x);
}

static double power(double x, double y)
{
    if (y == 0 || x == 1) {
        return 1;
    }
    const double size = exp(y * log(fabs(x)));
    return x >= 0 ? size : y != trunc(y) ? (double)NAN : fmod(y, 2) != 0 ? -size : size;
}

/* Halves the angle twice, after which the series converges fast. */
static double small_arctangent(double x)
{
    x /= 1 + hypot(x, 1);
    x /= 1 + hypot(x, 1);
    double sum = 0;
    for (int odd = 23; odd > 0; odd -= 2) {
        sum = 1.0 / odd - x * x * sum;
    }
    return 4 * x * sum;
}

static double angle(double y, double x)
{
    const double from_axis = y == 0 && !isnan(x) ? y : atan(y / fabs(x));
    return copysign(1, x) < 0 ? copysign(PI, y) - from_axis : from_axis;
}

static double error_function(double x)
{
    if (fabs(x) > 6) {
        return copysign(1, x);
    }
    double sum = 0, term = x;
    for (int odd = 3; fabs(term) > fabs(sum) * 1e-16; odd += 2) {
        sum += term;
        term *= 2 * x * x / odd;
    }
    return sum * exp(-x * x) * 2 / sqrt(PI);
}

BINARY(copysign, __builtin_copysign(x, y))
BINARY(hypot, sqrt(x * x + y * y))
BINARY(pow, power(x, y))
BINARY(atan2, angle(x, y))
UNARY(nearbyint, round_to_even(x))
UNARY(rint, round_to_even(x))
UNARY(expm1, fabs(x) < 1e-5 ? x + x * x / 2 : exp(x) - 1)
UNARY(log1p, fabs(x) < 1e-5 ? x - x * x / 2 : log(1 + x))
UNARY(atan, fabs(x) > 1 ? copysign(PI / 2, x) - small_arctangent(1 / x) : small_arctangent(x))
UNARY(asin, angle(x, sqrt(1 - x * x)))
UNARY(acos, angle(sqrt(1 - x * x), x))
UNARY(sinh, (expm1(x) - expm1(-x)) / 2)
UNARY(cosh, (exp(x) + exp(-x)) / 2)
UNARY(tanh, copysign(1 / (1 + 2 / expm1(2 * fabs(x))), x))
UNARY(asinh, fabs(x) < 1e-5 ? x : copysign(log(fabs(x) + hypot(x, 1)), x))
UNARY(acosh, x < 1 ? (double)NAN : log(x + sqrt(x * x - 1)))
UNARY(atanh, (log1p(x) - log1p(-x)) / 2)
UNARY(erf, error_function(x))
