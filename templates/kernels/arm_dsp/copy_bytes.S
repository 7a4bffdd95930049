    lsrs    r2, r2, #1
    itt     cs
    ldrbcs  r3, [r1], #1
    strbcs  r3, [r0], #1
    cbz     r2, 2f
1:  ldrb    r3, [r1], #1
    ldrb    r12, [r1], #1
    strb    r3, [r0], #1
    strb    r12, [r0], #1
    subs    r2, r2, #1
    bne     1b
2:  bx      lr
