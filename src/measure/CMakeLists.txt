# nonic-measure: `nonic ping`, `bench` and `io`. It is an ordinary verbs program, and a program of
# its own so that the other commands need no librdmacm.
find_package(PkgConfig REQUIRED)
pkg_check_modules(JSON_C REQUIRED IMPORTED_TARGET json-c)

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(nonic_measure STATIC ${sources})
target_link_libraries(nonic_measure PUBLIC nonic_base rdmacm ibverbs PkgConfig::JSON_C m)

add_executable(nonic-measure main.c)
target_link_libraries(nonic-measure PRIVATE nonic_measure)
install(TARGETS nonic-measure DESTINATION ${NONIC_LIBRARY_DIR})
