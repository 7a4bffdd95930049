/* What a model needs of <string.h>. No C library links on a bare PC. */
#ifndef MICRODEPLOY_STRING_H
#define MICRODEPLOY_STRING_H

#include <stddef.h>

void *memcpy(void *target, const void *source, size_t count);
void *memmove(void *target, const void *source, size_t count);
void *memset(void *target, int value, size_t count);

#endif
