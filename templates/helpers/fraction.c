/* The 16 bits below the highest set bit, which must exist. */
static inline int32_t md_fraction(uint32_t value)
{
    return (int32_t)(value << {{ md.leading_zeros }}((int32_t)value) >> 15 & 0xFFFFu);
}
