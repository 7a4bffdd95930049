/* A Multiboot kernel's entry: flat segments, the FPU, and a handler for each CPU exception. */
    .section .vectors, "ax"
    .p2align 2
    .long 0x1BADB002, 0, -0x1BADB002

    .global md_entry
md_entry:
    lgdt segments_pointer
    ljmp $8, $1f
1:  mov $16, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $md_stack_top, %esp
    mov %cr0, %eax
    and $~0x4, %eax /* No FPU emulation. */
    or $0x2, %eax
    mov %eax, %cr0
    mov %cr4, %eax
    or $0x600, %eax /* SSE and its exceptions. */
    mov %eax, %cr4
    fninit

    mov $gates, %edi
    mov $stubs, %eax
2:  mov %ax, (%edi)
    movl $0x8E000008, 2(%edi) /* An interrupt gate into the code segment. */
    mov %eax, %edx
    shr $16, %edx
    mov %dx, 6(%edi)
    add $16, %eax
    add $8, %edi
    cmp $gates + 256, %edi
    jne 2b
    lidt gates_pointer
    call md_start

    .p2align 4
stubs:
    .set vector, 0
    .rept 32
    .p2align 4
    /* These exceptions push an error code above the faulting address. */
    .if (0x60227D00 >> vector) & 1
    pop %eax
    .endif
    push $vector
    jmp on_fault
    .set vector, vector + 1
    .endr
on_fault:
    call md_fault
3:  hlt
    jmp 3b

    .p2align 3
segments:
    .quad 0, 0x00CF9B000000FFFF, 0x00CF93000000FFFF
segments_pointer:
    .word 23
    .long segments
gates_pointer:
    .word 255
    .long gates

    /* A PC's program is in RAM, so the table can be filled in where it lies. */
    .p2align 3
gates:
    .skip 256

    .section .note.GNU-stack, "", @progbits
