static inline int64_t md_within(int64_t value, int64_t limit)
{
    return value > limit ? limit : value < -limit ? -limit : value;
}
