/* value * multiplier * 2^(shift - 31) for any value, with the multiplier cut to 16 bits.
 * The result saturates, with room for a zero point.
 */
static inline int32_t md_requantize_wide_long(int64_t value, int32_t multiplier, int32_t shift)
{
    const int32_t narrow = multiplier < 0x7FFF0000 ? (multiplier + 0x8000) >> 16 : 0x7FFF;
    const int64_t product = {{ md.within }}(value, (int64_t)1 << 47) * narrow;
    /* After a greater shift, any value but 0 is beyond 16 bits. */
    const int32_t left = {{ md.min_i32 }}(shift - 15, 16);
    const int64_t result = left < 0 ? (product + ((int64_t)1 << (-left - 1))) >> -left
        : {{ md.within }}(product, 0x7FFF0000) * ((int64_t)1 << left);
    return (int32_t){{ md.within }}(result, 0x7FFF0000);
}
