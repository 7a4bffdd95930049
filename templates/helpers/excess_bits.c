/* By how many bits a positive value is too long for an int32_t. */
static inline int32_t md_excess_bits(int64_t value)
{
    return 32 - {{ md.leading_zeros }}((int32_t)(value >> 31));
}
