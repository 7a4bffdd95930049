static inline void md_dsp_store(void *bytes, uint32_t word)
{
    typedef uint32_t __attribute__((may_alias, aligned(1))) loose_word;
    *(loose_word *)bytes = word;
}
