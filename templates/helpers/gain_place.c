/* Where the table of gains describes this level of noise: alone up to 2, and then by octaves. */
static inline int32_t md_gain_place(uint32_t noise)
{
    return noise <= 2 ? (int32_t)noise : 122 - 4 * {{ md.leading_zeros }}((int32_t)noise);
}
