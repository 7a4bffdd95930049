#include <string.h>

__attribute__((used)) void *memcpy(void *target, const void *source, size_t count)
{
    void *cursor = target;
    __asm__ volatile("rep movsb" : "+D"(cursor), "+S"(source), "+c"(count) : : "memory");
    return target;
}

__attribute__((used)) void *memmove(void *target, const void *source, size_t count)
{
    if (target <= source) {
        return memcpy(target, source, count);
    }
    while (count--) {
        ((volatile char *)target)[count] = ((const char *)source)[count];
    }
    return target;
}

__attribute__((used)) void *memset(void *target, int value, size_t count)
{
    void *cursor = target;
    __asm__ volatile("rep stosb" : "+D"(cursor), "+c"(count) : "a"(value) : "memory");
    return target;
}
