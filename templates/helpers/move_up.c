/* memmove to a higher address, by words. */
#if defined(__GNUC__)
__attribute__((noinline)) static void md_move_up(void *target, const void *source, size_t bytes)
{
    typedef uint32_t __attribute__((may_alias)) word;
    word *to = (word *)target + bytes / 4;
    const word *from = (const word *)source + bytes / 4;
    for (; bytes >= 16; bytes -= 16, to -= 4, from -= 4) {
        const word a = from[-1], b = from[-2], c = from[-3], d = from[-4];
        to[-1] = a;
        to[-2] = b;
        to[-3] = c;
        to[-4] = d;
    }
    for (; bytes != 0; bytes -= 4) {
        *--to = *--from;
    }
}
#else
#define md_move_up memmove
#endif
