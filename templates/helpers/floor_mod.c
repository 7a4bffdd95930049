static inline {{ type }} md_floor_mod_{{ suffix }}({{ type }} a, {{ type }} b)
{
    const {{ type }} rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
