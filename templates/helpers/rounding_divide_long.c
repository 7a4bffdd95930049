/* total / count, with ties rounded away from zero. */
static inline int32_t md_rounding_divide_long(int64_t total, int32_t count)
{
    return (int32_t)((total > 0 ? total + count / 2 : total - count / 2) / count);
}
