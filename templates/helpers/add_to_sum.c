/* sum + term, rounded as IEEE 754 has it. Each is 0, or from 2^-100 to 2^100 in size.
 * Mostly the term is the smaller and the sum keeps its exponent, and then its bits just count. */
static inline float md_add_to_sum(float sum, uint32_t term_bits)
{
    union { float value; uint32_t bits; } total = {sum}, term;
    const uint32_t head = total.bits >> 23, gap = (uint8_t)(head - (term_bits >> 23));
    if (gap < 24) {
        /* The term in steps of the sum: whole ones, and 2^32 times the rest. */
        const uint32_t digits = term_bits << 8 | 0x80000000u;
        uint32_t rest = digits << (24 - gap), bits = digits >> 8 >> gap;
        if ((total.bits ^ term_bits) >> 31) {
            bits = total.bits - bits - (rest != 0);
            rest = 0u - rest;
        } else {
            bits += total.bits;
        }
        if (bits >> 23 == head) {
            /* A tie goes to the even neighbour. */
            total.bits = rest >> 31 == 0 ? bits : rest << 1 ? bits + 1 : (bits + 1) & ~(uint32_t)1;
            return total.value;
        }
    }
    term.bits = term_bits;
    return sum + term.value;
}
