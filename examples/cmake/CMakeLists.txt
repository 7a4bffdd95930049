cmake_minimum_required(VERSION 3.19)
project(two_models LANGUAGES C CXX)

find_package(microdeploy REQUIRED)

set(MODEL_CPU generic CACHE STRING "The CPU to compile the models for")

add_executable(firmware main.cpp)
microdeploy_add_model(firmware MODEL ../digits/digits.tflite CPU ${MODEL_CPU})
microdeploy_add_model(firmware MODEL ../streaming/vibration.tflite CPU ${MODEL_CPU} OPTIMIZE flash)

if(CMAKE_CROSSCOMPILING)
    target_sources(firmware PRIVATE startup.c)
    # It uses nothing of the C++ library, which Debian packages apart from the compiler.
    set_target_properties(firmware PROPERTIES LINKER_LANGUAGE C)
endif()
