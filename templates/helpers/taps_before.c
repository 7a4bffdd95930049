/* How many of a window's taps, `dilation` apart, lie less than `distance` from its start. */
static inline int32_t md_taps_before(int32_t distance, int32_t dilation, int32_t taps)
{
    const int32_t count = dilation == 1 ? distance : (distance + dilation - 1) / dilation;
    return {{ md.min_i32 }}({{ md.max_i32 }}(count, 0), taps);
}
