/* Bytes 0 and 2 of a word, widened to its two halves. */
static inline int32_t md_even_bytes(int32_t word)
{
    __asm__("sxtb16 %0, %1" : "=r"(word) : "r"(word));
    return word;
}
