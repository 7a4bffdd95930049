/* The target lies below the source, or apart from it, or is the source itself. */
static void md_copy_down(void *target, const void *source, size_t bytes)
{
    if (target == source) {
        return;
    }
    if ((((uintptr_t)target | (uintptr_t)source | bytes) & 3u) == 0) {
        {{ md.move_down }}(target, source, bytes);
        return;
    }
#if defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    typedef uint32_t __attribute__((may_alias, aligned(1))) word;
    word *to = (word *)target;
    const word *from = (const word *)source;
    for (; bytes >= 8; bytes -= 8, to += 2, from += 2) {
        const uint32_t a = from[0], b = from[1];
        to[0] = a;
        to[1] = b;
    }
    memmove(to, from, bytes);
#else
    memmove(target, source, bytes);
#endif
}
