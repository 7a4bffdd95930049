/* total / count, with ties rounded away from zero. */
static inline int32_t md_rounding_divide(int32_t total, int32_t count)
{
    return (total > 0 ? total + count / 2 : total - count / 2) / count;
}
