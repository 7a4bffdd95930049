/* A parabola over the octave that holds `noise`. It wraps, as TFLite Micro's does. */
static inline int32_t md_gain(uint32_t noise, int32_t start, int32_t slope, int32_t curve)
{
    if (noise <= 2) {
        return start;
    }
    const int32_t x = {{ md.fraction }}(noise) >> 6;
    const uint32_t rise = (uint32_t)((curve * x >> 5) + slope * 32) * (uint32_t)x + 0x4000u;
    return (int16_t)(start + ((int32_t)rise >> 15));
}
