/* By how many bits samples can be raised, given a number as long as their largest magnitude. */
static int32_t md_headroom(const int16_t *samples, int32_t count, int32_t peak)
{
    if (peak > INT16_MAX) {
        /* TFLite Micro's running peak wraps at -32768, and the samples after it decide. */
        peak = 0;
        for (int32_t i = 0; i < count; ++i) {
            const int32_t sample = samples[i];
            peak = sample > peak ? sample : -sample > peak ? (int16_t)-sample : peak;
        }
    }
    return peak > 0 ? {{ md.leading_zeros }}(peak) - 17 : 0;
}
