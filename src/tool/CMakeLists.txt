file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(nonic ${sources})
target_link_libraries(nonic PRIVATE nonic_diag nonic_memory nonic_net nonic_rds nonic_measure
                                   ${CMAKE_DL_LIBS})
target_link_options(nonic PRIVATE LINKER:--as-needed) # Of the measuring tools it needs only json-c.
target_compile_definitions(nonic PRIVATE NONIC_LIBRARY_DIR="${NONIC_LIBRARY_DIR}")
add_dependencies(nonic nonic_library nonic-agent nonic-rds nonic-measure)
