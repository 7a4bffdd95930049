cmake_minimum_required(VERSION 3.19)
project(firmware C)
find_package(microdeploy REQUIRED)

add_executable(firmware firmware.c)
microdeploy_add_model(firmware MODEL digits/digits.tflite NAME digits BOARD host CPU generic
                      OPTIMIZE ram OPTIONS --separate-io DEPENDS hooks.h)
target_include_directories(firmware PRIVATE .)
target_compile_definitions(firmware PRIVATE WITH_SEPARATE_IO DIGITS_CONFIG_HEADER="hooks.h")
