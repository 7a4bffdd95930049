/* 2^42 / sqrt(value), for a value from 2^27 to 2^29. */
static inline int32_t md_inverse_sqrt(int32_t value)
{
    /* Five Newton steps in Q3.28, from the estimate 1. */
    const int32_t half = ((value >> 1) + 1) >> 1;
    int32_t estimate = 0x10000000;
    for (int step = 0; step < 5; ++step) {
        const int32_t square = {{ md.high_multiply }}(estimate, estimate);
        const int32_t cube = {{ md.saturate_i32 }}((int64_t){{ md.high_multiply }}(square, estimate) * 64);
        estimate = ({{ md.high_multiply }}(0x18000000, estimate) - {{ md.high_multiply }}(half, cube)) * 8;
    }
    return {{ md.high_multiply }}(estimate, 1518500250); /* sqrt(1/2) */
}
