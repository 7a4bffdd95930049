/* sum * multiplier / 2^(15 + shift), rounded once, and held within the limits.
 * It needs a multiplier below 2^15 and a shift of 2 to 31.
 */
static inline int32_t md_rescale_int16(int32_t sum, int32_t multiplier, int32_t shift,
    int32_t zero, int32_t lowest, int32_t highest)
{
    const int32_t upper = (sum >> 16) * multiplier + (((sum & 0xFFFF) * multiplier) >> 16);
    return {{ md.min_i32 }}({{ md.max_i32 }}((((upper >> (shift - 2)) + 1) >> 1) + zero, lowest), highest);
}
