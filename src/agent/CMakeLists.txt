file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(nonic-agent ${sources})
target_link_libraries(nonic-agent PRIVATE nonic_diag nonic_cm nonic_net nonic_fabric)
