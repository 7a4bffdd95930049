/* Two int16 values in one word, the first in its low half. */
static inline uint32_t md_pair_load(const int16_t *values)
{
    return {{ md.dsp_load }}((const int8_t *)values);
}
