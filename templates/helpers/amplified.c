static inline int16_t md_amplified(int16_t sample, int32_t bits)
{
    return (int16_t)((uint32_t)sample << bits);
}
