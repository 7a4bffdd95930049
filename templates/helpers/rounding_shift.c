/* value / 2^bits, with ties rounded away from zero. */
static inline int32_t md_rounding_shift(int32_t value, int32_t bits)
{
    if (bits == 0 || bits > 31) {
        return bits == 0 ? value : 0;
    }
    const uint32_t magnitude = value < 0 ? 0u - (uint32_t)value : (uint32_t)value;
    const int32_t rounded = (int32_t)((magnitude + ((uint32_t)1 << (bits - 1))) >> bits);
    return value < 0 ? -rounded : rounded;
}
