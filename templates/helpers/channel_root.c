/* A rounded square root, shifted right. That of a 32-bit value keeps to 16 bits. */
static uint32_t md_channel_root(uint64_t value, int32_t bits)
{
    const uint32_t high = (uint32_t)(value >> 32);
    if (value == 0) {
        return 0;
    }
    const int32_t pairs = {{ md.leading_zeros }}((int32_t)(high ? high : (uint32_t)value)) / 2 + (high ? 0 : 16);
    const uint64_t raised = value << (2 * pairs);
    const uint32_t top = (uint32_t)(raised >> 32);
    /* A tangent and two of Newton's steps give the upper half, or one more. */
    uint32_t upper = ((top >> 16) * 181u >> 8) + 23170u;
    upper = (upper + top / upper) >> 1;
    upper = (upper + top / upper) >> 1;
    upper -= upper > 0xFFFFu || upper * upper > top;
    /* A third step gives the lower half, or one more. */
    const uint32_t lower = ((top - upper * upper) << 15 | (uint32_t)raised >> 17) / upper;
    uint32_t root = ((upper << 16) + lower - (lower >> 16)) >> pairs;
    /* Either way, the nearest is this or a neighbour. */
    const int64_t excess = (int64_t)(value - (uint64_t)root * root);
    if (excess <= -(int64_t)root) {
        --root;
    } else if (excess > (int64_t)root && root != (high ? UINT32_MAX : 0xFFFFu)) {
        ++root;
    }
    return root >> (bits & 31);
}
