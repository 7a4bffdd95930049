{% from "library/halves.j2" import to_float %}
{{ to_float("md_half_to_float") }}
