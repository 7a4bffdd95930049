/* 2^20 / sqrt(value), for a value below 2^27. Zero counts as one. */
static inline int32_t md_inverse_root(int32_t value)
{
    if (value < 2) {
        return 0x100000;
    }
    const int32_t pairs = (({{ md.leading_zeros }}(value) - 1) >> 1) - 1;
    const int32_t root = {{ md.inverse_sqrt }}(value << (2 * pairs));
    return pairs > 11 ? {{ md.requantize }}(1, root << (pairs - 11), 20) : {{ md.requantize }}(1, root, pairs + 9);
}
