/* As complex numbers, a - i b. */
static inline uint32_t md_pair_subtract_turned(uint32_t a, uint32_t b)
{
    __asm__("ssax %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
}
