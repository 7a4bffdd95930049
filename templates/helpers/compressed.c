/* Of a signal times its gain, in Q12: a quarter of its square up to 2, and then 1 less. In Q6. */
static inline uint32_t md_compressed(uint32_t value, int32_t gain, int32_t shift)
{
    const uint32_t ratio = (uint32_t)((uint64_t)value * (uint32_t)gain >> shift);
    return ratio < 8192u ? ratio * ratio >> 20 : (ratio >> 6) - 64u;
}
