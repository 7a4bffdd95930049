/* value * multiplier * 2^(shift - 31) for a 48-bit value, with the multiplier cut to 16 bits. */
static inline int32_t md_requantize_wide(int64_t value, int32_t multiplier, int32_t shift)
{
    const int32_t narrow = multiplier < 0x7FFF0000 ? (multiplier + 0x8000) >> 16 : 0x7FFF;
    return (int32_t)((value * narrow + ((int64_t)1 << (14 - shift))) >> (15 - shift));
}
