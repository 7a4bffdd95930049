static inline int32_t md_round_q15(int32_t product)
{
{% if cpu.architecture == "arm" and not cpu.has("thumb2") %}
    /* In two steps, as this CPU has no register to spare for a large constant. */
    return ((product >> 14) + 1) >> 1;
{% else %}
    return (product + 0x4000) >> 15;
{% endif %}
}
