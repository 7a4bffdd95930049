static inline {{ type }} md_max_{{ suffix }}({{ type }} a, {{ type }} b)
{
    return a > b ? a : b;
}
