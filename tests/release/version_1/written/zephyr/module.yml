name: microdeploy_digits
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
