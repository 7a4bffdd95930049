static inline {{ type }} md_floor_div_{{ suffix }}({{ type }} a, {{ type }} b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
