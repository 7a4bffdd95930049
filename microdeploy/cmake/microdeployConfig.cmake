# find_package(microdeploy) defines:
#
#   microdeploy_add_model(<target> MODEL <file> CPU <cpu> | BOARD <board>
#                         [NAME <name>] [OPTIMIZE speed|ram|flash]
#                         [OPTIONS <flag>...] [DEPENDS <file>...])
#
# It compiles the model and adds its sources to <target>, whose flags they get. If there is no such
# target yet, it becomes a static library.

if(CMAKE_VERSION VERSION_LESS 3.19)
    set(microdeploy_FOUND FALSE)
    set(microdeploy_NOT_FOUND_MESSAGE "microdeploy needs CMake 3.19 or later.")
    return()
endif()

# The command of this very installation, from share/cmake/microdeploy or from site-packages.
find_program(MICRODEPLOY_EXECUTABLE microdeploy
    HINTS "${CMAKE_CURRENT_LIST_DIR}/../../.." "${CMAKE_CURRENT_LIST_DIR}/../../../.."
          "${CMAKE_CURRENT_LIST_DIR}/../../../../.."
    PATH_SUFFIXES bin Scripts
    NO_CMAKE_FIND_ROOT_PATH
    DOC "The microdeploy command")
if(NOT MICRODEPLOY_EXECUTABLE)
    set(microdeploy_FOUND FALSE)
    set(microdeploy_NOT_FOUND_MESSAGE
        "The microdeploy command is not on the PATH. Set MICRODEPLOY_EXECUTABLE to it.")
    return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.25)

function(microdeploy_add_model target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;CPU;BOARD;NAME;OPTIMIZE" "OPTIONS;DEPENDS")
    if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES
            OR NOT DEFINED arg_MODEL)
        list(JOIN ARGN " " given)
        message(FATAL_ERROR
            "microdeploy_add_model(${target} ${given}) is not like:\n"
            "  microdeploy_add_model(<target> MODEL <file> CPU <cpu> [BOARD <board>] [NAME <name>]"
            " [OPTIMIZE speed|ram|flash] [OPTIONS <flag>...] [DEPENDS <file>...])")
    endif()

    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    if(NOT "C" IN_LIST languages)
        message(FATAL_ERROR "A model is compiled to C. Add C to the LANGUAGES of project().")
    endif()

    if(NOT TARGET ${target})
        add_library(${target} STATIC)
        if(NOT DEFINED arg_NAME)
            set(arg_NAME ${target})
        endif()
    endif()
    set(label "${arg_NAME}")
    if(NOT DEFINED arg_NAME)
        get_filename_component(label "${arg_MODEL}" NAME_WLE)
    endif()
    string(MAKE_C_IDENTIFIER "${label}" label)
    get_property(labels TARGET ${target} PROPERTY MICRODEPLOY_MODELS)
    if(label IN_LIST labels)
        message(FATAL_ERROR "${target} has a model named ${label} already. Give each a NAME.")
    endif()
    set_property(TARGET ${target} APPEND PROPERTY MICRODEPLOY_MODELS ${label})

    set(folder "${CMAKE_CURRENT_BINARY_DIR}/microdeploy/${target}/${label}")
    set(flags "")
    foreach(key CPU BOARD NAME OPTIMIZE)
        string(TOLOWER ${key} flag)
        # The command refuses a flag that is given twice, and one in OPTIONS wins.
        if(DEFINED arg_${key} AND NOT ";${arg_OPTIONS};" MATCHES ";--${flag}[=;]")
            list(APPEND flags "--${flag}=${arg_${key}}")
        endif()
    endforeach()

    # While configuring, because the list of sources depends on the model.
    execute_process(
        COMMAND ${MICRODEPLOY_EXECUTABLE} compile ${flags} ${arg_OPTIONS} "--out=${folder}" --json
                -- "${arg_MODEL}"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        RESULT_VARIABLE status
        OUTPUT_VARIABLE result
        ERROR_VARIABLE remarks
        ERROR_STRIP_TRAILING_WHITESPACE)
    if(NOT status STREQUAL "0")
        # CMake leaves indented lines as they are.
        string(REPLACE "\n" "\n  " remarks "${remarks}")
        message(FATAL_ERROR "microdeploy did not compile ${arg_MODEL} (${status}):\n  ${remarks}")
    elseif(NOT remarks STREQUAL "")
        message(STATUS "microdeploy: ${remarks}")
    endif()

    _microdeploy_json_list(sources "${result}" sources)
    _microdeploy_json_list(made_from "${result}" made_from)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${made_from} ${arg_DEPENDS})

    target_sources(${target} PRIVATE ${sources})
    target_include_directories(${target} PUBLIC "${folder}/include")
    # Two models have static functions of the same names, so they cannot share a source file.
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES
        SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
    _microdeploy_assemble_with_c_compiler(${target} ${sources})
    file(STRINGS "${folder}/CMakeLists.txt" is_aligned_only REGEX "-mno-unaligned-access")
    if(is_aligned_only)
        set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} APPEND
            PROPERTY COMPILE_OPTIONS -mno-unaligned-access)
    endif()
    # Only a model with float functions asks for the maths library.
    file(STRINGS "${folder}/CMakeLists.txt" needs_math REGEX "PUBLIC m\\)")
    if(needs_math AND NOT MSVC)
        # Not target_link_libraries, whose two signatures cannot be mixed on one target.
        set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES m)
        set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES m)
    endif()
endfunction()

# So the project needs no ASM language, and its C flags, which name the CPU, apply.
function(_microdeploy_assemble_with_c_compiler target)
    set(files ${ARGN})
    list(FILTER files INCLUDE REGEX "\\.S$")
    set(flags -xassembler-with-cpp)
    if(CMAKE_C_COMPILER_ID MATCHES "Clang")
        list(APPEND flags -Wno-unused-command-line-argument)
    endif()
    if(files)
        set_source_files_properties(${files} TARGET_DIRECTORY ${target} PROPERTIES
            LANGUAGE C COMPILE_OPTIONS "${flags}")
    endif()
endfunction()

function(_microdeploy_json_list variable document key)
    string(JSON array GET "${document}" ${key})
    string(JSON count LENGTH "${array}")
    set(items "")
    foreach(number RANGE 1 ${count})
        math(EXPR index "${number} - 1")
        string(JSON item GET "${array}" ${index})
        string(REPLACE "\\" "/" item "${item}")
        set(pair "${item};end")
        list(LENGTH pair length)
        if(NOT length EQUAL 2)
            message(FATAL_ERROR "CMake cannot follow a path with a ; or a lone bracket: ${item}")
        endif()
        list(APPEND items "${item}")
    endforeach()
    set(${variable} "${items}" PARENT_SCOPE)
endfunction()

cmake_policy(POP)
