/* The target lies below the source, or apart from it, or is the source itself. */
static void md_copy_down(void *target, const void *source, size_t bytes)
{
    if (target == source) {
        return;
    }
    if ((((uintptr_t)target | (uintptr_t)source | bytes) & 3u) == 0) {
        md_move_down(target, source, bytes);
    } else {
        memmove(target, source, bytes);
    }
}
