/* value * multiplier * 2^(shift - 31), rounded after the product and again after the shift,
 * for a value that 32 bits may not hold. The result saturates, with room for a zero point.
 */
static inline int32_t md_requantize_long(int64_t value, int32_t multiplier, int32_t shift)
{
    if (shift <= 0 && value >= -0x7FFF0000 && value <= 0x7FFF0000) {
        return {{ md.requantize }}((int32_t)value, multiplier, shift);
    }
    const int32_t left = {{ md.min_i32 }}({{ md.max_i32 }}(shift, 0), 40), right = {{ md.max_i32 }}(-shift, 0);
    const int64_t raised = {{ md.within }}(value, (int64_t)1 << (62 - left)) * ((int64_t)1 << left);
    const int64_t low = ((raised & 0x7FFFFFFF) * multiplier + 0x40000000) >> 31;
    const int64_t product = (raised >> 31) * multiplier + low;
    const int64_t size = ((product < 0 ? -product : product) + ((int64_t)1 << right >> 1)) >> right;
    return (int32_t){{ md.within }}(product < 0 ? -size : size, 0x7FFF0000);
}
