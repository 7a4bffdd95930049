/* -1 for a negative value, and else 1. */
static inline int32_t md_unit_sign(int32_t value)
{
    return (value >> 31) | 1;
}
