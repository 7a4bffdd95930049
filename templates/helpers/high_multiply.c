/* a * b / 2^31, with ties rounded up. Both factors are never INT32_MIN. */
static inline int32_t md_high_multiply(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}
