if(CONFIG_MICRODEPLOY_DIGITS)
    zephyr_include_directories(../include)
    zephyr_library_named(digits_model)
    zephyr_library_sources(
        ../src/digits.c
        ../src/digits_constants.c
        ../src/digits_kernels.S
        ../src/digits_layers.c
    )
    # Zephyr builds for size by default, which slows the kernels. Options of a source come last.
    set_source_files_properties(
        ../src/digits_layers.c PROPERTIES COMPILE_OPTIONS $<$<BOOL:${CONFIG_SIZE_OPTIMIZATIONS}>:-O2>
    )
endif()
