static inline uint32_t md_smoothed(uint32_t value, uint32_t old, int32_t share, int32_t old_share,
                                   int32_t bits)
{
    const uint64_t kept = (uint64_t)old * (uint32_t)old_share;
    return (uint32_t)((kept + (uint64_t)value * (uint32_t)share) >> bits);
}
