static inline uint32_t md_pair_magnitudes(uint32_t pair)
{
    uint32_t result;
    __asm__("ssub16 %0, %2, %1\n\tsel %0, %0, %1" : "=&r"(result) : "r"(pair), "r"(0) : "cc");
    return result;
}
