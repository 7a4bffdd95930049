/* sum + term, rounded as IEEE 754 has it. Each is 0, or from 2^-90 to 2^90 in size.
 * Mostly the term is the smaller and the sum keeps its exponent, and then its bits just count. */
static inline float md_add_to_sum(float sum, uint32_t term_bits)
{
    union { float value; uint32_t bits; } total = {sum}, term;
    const uint32_t gap = (uint8_t)((total.bits >> 23) - (term_bits >> 23));
    if (gap != 0 && gap < 32) {
        /* The term in 256ths of the sum's last bit. What may be a tie takes the slow way. */
        const uint32_t parts = (term_bits << 8 | 0x80000000u) >> gap;
        if ((uint8_t)parts != 128) {
            const uint32_t steps = ((parts >> 7) + 1) >> 1;
            const uint32_t opposes = (total.bits ^ term_bits) >> 31;
            const uint32_t bits = opposes ? total.bits - steps : total.bits + steps;
            /* Just below a power of two, the steps are finer. */
            if (((bits - 1) ^ total.bits) >> 23 == 0) {
                total.bits = bits;
                return total.value;
            }
        }
    }
    term.bits = term_bits;
    return sum + term.value;
}
