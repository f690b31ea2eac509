file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(native_tests ${test_sources})
target_link_libraries(native_tests PRIVATE collective_core)
