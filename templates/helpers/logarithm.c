/* In Q5.26, the natural logarithm of a Q12.19 value of at least 1. */
static inline int32_t md_logarithm(int32_t value)
{
    const int32_t root_half = 1518500250, centre = 1805811301; /* 2^(-1/2), 2^(-1/4) */
    /* Split the value into a power of sqrt(2) and a mantissa from sqrt(1/2) to 1. Of the two
       ways to scale it, one overflows. */
    const int32_t odd_bits = {{ md.leading_zeros }}(value) - 1;
    const int32_t even_bits = {{ md.leading_zeros }}({{ md.high_multiply }}(value, root_half)) - 1;
    const int32_t mantissa = {{ md.min_i32 }}(
        {{ md.saturate_i32 }}((int64_t){{ md.high_multiply }}(value << odd_bits, root_half) * 2),
        {{ md.saturate_i32 }}((int64_t)value << even_bits));
    const int32_t quarters = {{ md.max_i32 }}(45 - 4 * odd_bits, 47 - 4 * even_bits);
    /* A ratio of polynomials gives the logarithm of mantissa / centre. */
    const int32_t mean = (int32_t)(((int64_t)mantissa + centre + 1) >> 1);
    const int32_t gap = 2 * (mantissa - centre);
    const int32_t square = {{ md.high_multiply }}(gap, gap);
    const int32_t above =
        {{ md.high_multiply }}(gap, mantissa) + {{ md.high_multiply }}({{ md.high_multiply }}(gap, square), 117049297);
    const int32_t below_less_one =
        {{ md.high_multiply }}(mean, 1057819769 + gap + {{ md.high_multiply }}(square, 127690142)) +
        {{ md.high_multiply }}(gap, 638450708);
    const int32_t ratio =
        {{ md.high_multiply }}({{ md.rounding_shift }}(above, 6), {{ md.reciprocal }}(below_less_one | INT32_MIN));
    return 2 * ({{ md.high_multiply }}(quarters * 0x800000, 1488522236) + ratio); /* log(2) */
}
