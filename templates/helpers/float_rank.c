/* An integer that compares as the float does, with no FPU. NaN is below minus infinity. */
static inline int32_t md_float_rank(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? INT32_MIN - bits : bits > 0x7f800000 ? INT32_MIN : bits;
}
