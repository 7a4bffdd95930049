/* Bytes 1 and 3 of a word, widened to its two halves. */
static inline int32_t md_odd_bytes(int32_t word)
{
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(word) : "r"(word));
    return word;
}
