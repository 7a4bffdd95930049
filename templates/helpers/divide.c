/* a / b that never traps: a divisor of 0 gives 0, and the lowest value over -1 wraps. */
static inline {{ type }} md_divide_{{ suffix }}({{ type }} a, {{ type }} b)
{
    return b == 0 ? 0 : b == -1 ? ({{ type }})(0u - (u{{ type }})a) : a / b;
}
