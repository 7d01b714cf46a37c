cmake_minimum_required(VERSION 3.19)
project(jax_cann LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(JAX_CANN_WERROR "Treat compiler warnings as errors" OFF)
set(JAX_CANN_SANITIZE "" CACHE STRING "The value of -fsanitize, if any")
if(JAX_CANN_SANITIZE)
  add_compile_options(-fsanitize=${JAX_CANN_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${JAX_CANN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0] + '/include')"
  OUTPUT_VARIABLE XLA_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# The package refuses a jaxlib that is older than these headers.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print('JAXLIB =', jaxlib.version.__version_info__)"
  OUTPUT_FILE "${CMAKE_BINARY_DIR}/_build.py" COMMAND_ERROR_IS_FATAL ANY)
install(FILES "${CMAKE_BINARY_DIR}/_build.py" DESTINATION jax_cann)

# Every target of ours links this.
add_library(common INTERFACE)
target_include_directories(common INTERFACE csrc)
target_compile_options(common INTERFACE -Wall -Wextra $<$<BOOL:${JAX_CANN_WERROR}>:-Werror>)
target_link_libraries(common INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# The CANN loader and the launches, with no Python in them.
add_library(launch STATIC
  csrc/acl/library.cc csrc/acl/npu.cc csrc/acl/queue.cc csrc/acl/tensor.cc
  csrc/ops/kernels.cc csrc/ops/launch.cc csrc/ops/staged.cc)
target_include_directories(launch SYSTEM PUBLIC "${XLA_INCLUDE_DIR}")
target_link_libraries(launch PUBLIC common)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS csrc/module.cc)
target_link_libraries(_native PRIVATE launch)
install(TARGETS _native LIBRARY DESTINATION jax_cann)

add_subdirectory(csrc/simulator)
add_subdirectory(csrc/pjrt)
