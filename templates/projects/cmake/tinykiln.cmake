# Exports a model as part of a CMake build, and again whenever it changes. From tinykiln.
#
#   tinykiln_add_model(<target> MODEL <file> (CPU <core> | BOARD <name or file>)
#                      [DATA <path>] [NAME <name>] [OPTIONS <option of tinykiln export>...]
#                      [DEPENDS <path>...])
#
# If <target> exists, it gains the sources. Otherwise it is made, as a static library.
# Set TINYKILN_EXECUTABLE if tinykiln is neither in the project's .venv nor on PATH.
include_guard(GLOBAL)
cmake_policy(VERSION 3.19...3.25)

function(tinykiln_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;CPU;BOARD;DATA;NAME" "OPTIONS;DEPENDS")
  if(NOT DEFINED arg_MODEL OR DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Write: tinykiln_add_model(<target> MODEL <file> CPU <core> ...)")
  endif()
  find_program(TINYKILN_EXECUTABLE tinykiln NO_CMAKE_FIND_ROOT_PATH REQUIRED
    HINTS "${CMAKE_SOURCE_DIR}/.venv/bin" "${CMAKE_SOURCE_DIR}/.venv/Scripts")

  string(TOLOWER "${arg_CPU}" core)
  if(core MATCHES "^cortex-m[58]5$")
    _tinykiln_lacks_helium(lacks_helium ${target})
    if(lacks_helium)
      message(WARNING "This ${core} is built without Helium, so ${arg_MODEL} gets the slower "
        "kernels of the cortex-m4. Helium needs -mfloat-abi=hard or softfp, or Zephyr's CONFIG_FPU.")
      set(arg_CPU cortex-m4)
    endif()
  endif()

  set(options)
  foreach(key CPU BOARD DATA NAME)
    if(DEFINED arg_${key})
      string(TOLOWER ${key} option)
      list(APPEND options "--${option}=${arg_${key}}")
    endif()
  endforeach()

  # The export runs while CMake configures, because the model decides which files there are.
  string(MAKE_C_IDENTIFIER "${target}_${arg_NAME}" folder)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/tinykiln/${folder}")
  execute_process(
    COMMAND "${TINYKILN_EXECUTABLE}" export --json ${options} ${arg_OPTIONS}
            "--output=${folder}" -- "${arg_MODEL}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    OUTPUT_VARIABLE report
    RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "tinykiln did not export ${arg_MODEL}, for the reason above")
  endif()
  string(JSON flash GET "${report}" flash used)
  string(JSON ram GET "${report}" ram used)
  message(STATUS "tinykiln exported ${arg_MODEL}: ${flash} bytes of flash, ${ram} of RAM")

  # A change to anything that the export read configures again. Files that come out the same are
  # not rebuilt.
  string(JSON count LENGTH "${report}" inputs)
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON path GET "${report}" inputs ${index})
    _tinykiln_watch("${path}")
  endforeach()
  foreach(path IN LISTS arg_DEPENDS TINYKILN_EXECUTABLE)
    _tinykiln_watch("${path}")
  endforeach()

  _tinykiln_pattern(pattern "${folder}")
  file(GLOB_RECURSE sources "${pattern}/*")
  list(FILTER sources INCLUDE REGEX "\\.(c|cpp|S)$")
  if(NOT TARGET ${target})
    add_library(${target} STATIC)
    target_compile_features(${target} PRIVATE c_std_99)
    # A build with no type would leave the kernels unoptimized. Any -O of yours wins.
    if(NOT MSVC AND NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
      string(JSON level GET "${report}" optimization)
      target_compile_options(${target} BEFORE PRIVATE $<$<CONFIG:>:${level}>)
    endif()
  endif()
  if(sources MATCHES "\\.cpp(;|$)")
    target_compile_features(${target} PRIVATE cxx_std_17)
  endif()
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PUBLIC "${folder}")

  # The C compiler assembles these, so they get your -mcpu with no need to enable ASM.
  list(FILTER sources INCLUDE REGEX "\\.S$")
  if(sources)
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES
      LANGUAGE C COMPILE_OPTIONS "-x;assembler-with-cpp"
      SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# Whether the flags that are set so far name a core, and leave it without Helium.
function(_tinykiln_lacks_helium result target)
  set(${result} FALSE PARENT_SCOPE)
  if(CONFIG_CPU_CORTEX_M)
    # Zephyr makes its flags from these.
    if(NOT CONFIG_ARMV8_1_M_MVEI OR NOT CONFIG_FPU)
      set(${result} TRUE PARENT_SCOPE)
    endif()
    return()
  endif()

  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}}")
  if(TARGET ${target})
    get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  else()
    get_property(options DIRECTORY PROPERTY COMPILE_OPTIONS)
  endif()
  if(options MATCHES ":-m")
    # What a generator expression or SHELL: gives is not known yet.
    return()
  endif()
  list(APPEND flags ${options})
  list(FILTER flags INCLUDE REGEX "^(-m|--target=)")
  if(NOT flags MATCHES "-m(cpu|arch)=")
    return()
  endif()
  if(CMAKE_C_COMPILER_TARGET)
    list(PREPEND flags "--target=${CMAKE_C_COMPILER_TARGET}")
  endif()

  set(empty "${CMAKE_CURRENT_BINARY_DIR}/tinykiln/empty.c")
  file(WRITE "${empty}" "")
  execute_process(COMMAND "${CMAKE_C_COMPILER}" ${flags} -dM -E "${empty}"
    OUTPUT_VARIABLE macros RESULT_VARIABLE status ERROR_QUIET)
  if(status EQUAL 0 AND NOT macros MATCHES "__ARM_FEATURE_MVE ")
    set(${result} TRUE PARENT_SCOPE)
  endif()
endfunction()

# Configures again when a file changes, or any file under a folder, or when either appears or goes.
function(_tinykiln_watch path)
  get_filename_component(path "${path}" ABSOLUTE)
  _tinykiln_pattern(pattern "${path}")
  if(IS_DIRECTORY "${path}")
    file(GLOB_RECURSE found CONFIGURE_DEPENDS "${pattern}/*")
  else()
    file(GLOB found CONFIGURE_DEPENDS "${pattern}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${found})
endfunction()

# The glob that matches only this path, which may hold characters that a glob would expand.
function(_tinykiln_pattern result path)
  string(REGEX REPLACE "([][*?])" "[\\1]" pattern "${path}")
  set(${result} "${pattern}" PARENT_SCOPE)
endfunction()
