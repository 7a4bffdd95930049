{% set bits = suffix[1:] %}
{% set infinity = "0x7f800000" if bits == "32" else "INT64_C(0x7ff0000000000000)" %}
/* An integer that sorts as the number does. Both zeros give 0. */
static inline int{{ bits }}_t md_sort_key_{{ suffix }}({{ type }} value, int{{ bits }}_t of_nan)
{
    const union { {{ type }} value; int{{ bits }}_t bits; } number = {value};
    if (number.bits >= 0) {
        return number.bits > {{ infinity }} ? of_nan : number.bits;
    }
    return number.bits > INT{{ bits }}_MIN + {{ infinity }} ? of_nan : INT{{ bits }}_MIN - number.bits;
}
