static inline int32_t md_lowered(int64_t value, int32_t bits)
{
    return (int32_t)(value >> bits);
}
