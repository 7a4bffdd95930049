static inline {{ type }} md_min_{{ suffix }}({{ type }} a, {{ type }} b)
{
    return a < b ? a : b;
}
