/* Layers reuse the same bytes under different types. No access may move across this. */
static inline void md_barrier(void)
{
#if defined(__GNUC__)
    __asm__ volatile("" ::: "memory");
#endif
}
