cmake_minimum_required(VERSION 3.21)
project(collective_strategy LANGUAGES CXX)

option(COLLECTIVE_PACKAGE "Build the Python module and the TensorFlow ops" ON)
option(COLLECTIVE_TESTS "Build the native tests" OFF)
set(COLLECTIVE_SANITIZER "" CACHE STRING "A value for -fsanitize")
set(TENSORFLOW_DIR "" CACHE PATH "The installed tensorflow package")
set(UCX_DIR "" CACHE PATH "The installed libucx package, for its headers")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
# Most of a file's time goes to its headers, so files are compiled together.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
# Fused multiply-adds would make results depend on the instruction set. A square root that sets
# errno cannot be vectorized.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=1)
if(COLLECTIVE_SANITIZER)
  add_compile_options(-fsanitize=${COLLECTIVE_SANITIZER} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${COLLECTIVE_SANITIZER})
endif()

# Shared, because the Python module and the ops must see the same queues.
file(GLOB core_sources CONFIGURE_DEPENDS native/*.cc native/core/*.cc native/control/*.cc native/shm/*.cc native/nccl/*.cc native/ucx/*.cc)
find_package(Threads REQUIRED)
add_library(collective_core SHARED ${core_sources})
target_include_directories(collective_core PUBLIC .)
target_include_directories(collective_core SYSTEM PRIVATE ${UCX_DIR}/include)
target_link_libraries(collective_core PUBLIC Threads::Threads PRIVATE rt ${CMAKE_DL_LIBS})

function(build_against_tensorflow target)
  target_include_directories(${target} SYSTEM PRIVATE ${TENSORFLOW_DIR}/include
    ${TENSORFLOW_DIR}/include/external/highwayhash ${TENSORFLOW_DIR}/include/external/farmhash_archive/src)
  # TensorFlow's wheels are built with these, and its headers change layout with them.
  target_compile_definitions(${target} PRIVATE NDEBUG EIGEN_MAX_ALIGN_BYTES=64)
  target_link_directories(${target} PRIVATE ${TENSORFLOW_DIR})
  target_link_libraries(${target} PRIVATE -l:libtensorflow_framework.so.2)
  # The default linker spends half a minute on TensorFlow's symbols.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=gold HAS_GOLD)
  target_link_options(${target} PRIVATE $<$<BOOL:${HAS_GOLD}>:-fuse-ld=gold>)
endfunction()

if(COLLECTIVE_PACKAGE)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB module_sources CONFIGURE_DEPENDS native/python/*.cc)
  pybind11_add_module(native NO_EXTRAS ${module_sources})
  target_link_libraries(native PRIVATE collective_core)
  # TensorFlow's wheel has the official dlpack.h. The module needs nothing else of it.
  target_include_directories(native SYSTEM PRIVATE ${TENSORFLOW_DIR}/include/external/dlpack/include)

  file(GLOB op_sources CONFIGURE_DEPENDS native/tensorflow/*.cc)
  add_library(collective_ops MODULE ${op_sources})
  set_source_files_properties(native/tensorflow/xla_calls.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(collective_ops PRIVATE collective_core -l:libtensorflow_cc.so.2)
  build_against_tensorflow(collective_ops)

  install(TARGETS collective_core native collective_ops LIBRARY DESTINATION .)
endif()

if(COLLECTIVE_TESTS)
  add_subdirectory(tests/native)
  add_subdirectory(tests/simulator)
  add_executable(gpu_all_reduce benchmarks/gpu_all_reduce.cc)
  target_link_libraries(gpu_all_reduce PRIVATE collective_core)
endif()
