static inline int32_t md_round_q15(int32_t product)
{
    return (product + 0x4000) >> 15;
}
