/* value * multiplier * 2^(shift - 31), rounded after the product and again after the shift. */
static inline int32_t md_requantize(int32_t value, int32_t multiplier, int32_t shift)
{
    if (shift > 0) {
        return {{ md.high_multiply }}((int32_t)((uint32_t)value << shift), multiplier);
    }
    return {{ md.rounding_shift }}({{ md.high_multiply }}(value, multiplier), -shift);
}
