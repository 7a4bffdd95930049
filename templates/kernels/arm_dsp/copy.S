    subs    r2, r2, #8
    bmi     2f
1:  ldr     r3, [r1], #4
    ldr     r12, [r1], #4
    str     r3, [r0], #4
    str     r12, [r0], #4
    subs    r2, r2, #8
    bpl     1b
    /* The low three bits still count what is left. */
2:  lsls    r2, r2, #30
    itt     cs
    ldrcs   r3, [r1], #4
    strcs   r3, [r0], #4
    it      eq
    bxeq    lr
    lsls    r2, r2, #1
    itt     cs
    ldrhcs  r3, [r1], #2
    strhcs  r3, [r0], #2
    itt     mi
    ldrbmi  r3, [r1]
    strbmi  r3, [r0]
    bx      lr
