static inline uint32_t md_pair_add(uint32_t a, uint32_t b)
{
    __asm__("sadd16 %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
}
