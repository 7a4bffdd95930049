/* Which 128th of its octave holds a value. */
static inline int32_t md_log_place(uint32_t value)
{
    return value > 1 ? {{ md.fraction }}(value) >> 9 : 0;
}
