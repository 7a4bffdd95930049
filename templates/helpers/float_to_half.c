{% from "library/halves.j2" import from_float %}
{{ from_float("md_float_to_half") }}
