set(googletest ${PROJECT_SOURCE_DIR}/third_party/googletest)
add_library(googletest STATIC ${googletest}/src/gtest-all.cc)
target_include_directories(googletest SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
target_compile_options(googletest PRIVATE -O0) # Its speed does not matter, and its build's does.

file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(native_tests ${test_sources})
target_link_libraries(native_tests PRIVATE collective_core googletest)
