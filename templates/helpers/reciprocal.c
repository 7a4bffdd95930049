/* In Q0.31, one over `value` once its highest set bit is scaled to stand for 1. */
static inline int32_t md_reciprocal(int32_t value)
{
    const int32_t half = (int32_t)(((uint32_t)value << {{ md.leading_zeros }}(value)) >> 1);
    /* Three Newton steps in Q2.29, from the estimate 48/17 - 32/17 * half. */
    int32_t estimate = 1515870810 + {{ md.high_multiply }}(half, -1010580540);
    for (int step = 0; step < 3; ++step) {
        const int32_t error = 0x20000000 - {{ md.high_multiply }}(half, estimate);
        estimate += {{ md.saturate_i32 }}((int64_t){{ md.high_multiply }}(estimate, error) * 4);
    }
    return {{ md.saturate_i32 }}((int64_t)estimate * 2);
}
