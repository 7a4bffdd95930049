/* `scale` times the natural logarithm, from the corrections at both ends of the value's 128th. */
static inline int16_t md_channel_log(uint32_t value, int32_t before, int32_t after, uint32_t scale)
{
    if (value <= 1) {
        return 0;
    }
    const int32_t octave = 31 - {{ md.leading_zeros }}((int32_t)value), x = {{ md.fraction }}(value);
    const uint32_t binary = (uint32_t)(x + before + ((after - before) * (x & 511) >> 16) + octave * 65536);
    /* Times ln 2 in Q16, by halves, so that no product needs 64 bits. */
    const uint32_t natural = (binary >> 16) * 45426u + (((binary & 0xFFFFu) * 45426u + 0x8000u) >> 16);
    const uint32_t result = (natural * scale + 0x8000u) >> 16;
    return (int16_t)(result < 32767u ? result : 32767u);
}
