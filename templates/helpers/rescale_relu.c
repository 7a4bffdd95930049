{% set rectifies = true %}
{% include "helpers/rescale.c" %}
