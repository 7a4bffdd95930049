/* a * b / 2^32, with ties rounded up. */
static inline int32_t md_dsp_high_word(int32_t a, int32_t b)
{
    int32_t result;
    __asm__("smmulr %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
    return result;
}
