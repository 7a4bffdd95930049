1:  str     r1, [r0, #4]
    str     r1, [r0, #8]
    str     r1, [r0, #12]
    str     r1, [r0], #16
    subs    r2, r2, #1
    bne     1b
    bx      lr
