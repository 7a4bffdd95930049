/* Wraps on overflow. A negative exponent counts as 0. */
static inline int32_t md_integer_power(int32_t base, int32_t exponent)
{
    uint32_t result = 1;
    for (uint32_t square = (uint32_t)base; exponent > 0; exponent >>= 1, square *= square) {
        result *= (exponent & 1) != 0 ? square : 1u;
    }
    return (int32_t)result;
}
