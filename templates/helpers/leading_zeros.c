static inline int32_t md_leading_zeros(int32_t value)
{
    int32_t count = 32;
#if defined(__GNUC__) && __SIZEOF_INT__ == 4
    if (value != 0) {
        count = __builtin_clz((uint32_t)value);
    }
#else
    for (uint32_t rest = (uint32_t)value; rest != 0; rest >>= 1) {
        --count;
    }
#endif
    return count;
}
