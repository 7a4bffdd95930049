static inline int32_t md_round_q31(int64_t product)
{
    return (int32_t)((product + 0x40000000) >> 31);
}
