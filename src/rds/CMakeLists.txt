file(GLOB sources CONFIGURE_DEPENDS engine/*.c shared/*.c)
add_library(nonic_rds STATIC ${sources})
target_link_libraries(nonic_rds PUBLIC nonic_fabric)

# For the library.
file(GLOB sources CONFIGURE_DEPENDS socket/*.c)
add_library(nonic_rds_socket STATIC ${sources})
target_link_libraries(nonic_rds_socket PUBLIC nonic_rds nonic_net)

find_library(IBVERBS_LIBRARY ibverbs REQUIRED)
find_library(RDMACM_LIBRARY rdmacm REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS owner/*.c)
add_executable(nonic-rds ${sources})
target_link_libraries(nonic-rds PRIVATE nonic_rds ${RDMACM_LIBRARY} ${IBVERBS_LIBRARY})
install(TARGETS nonic-rds DESTINATION ${NONIC_LIBRARY_DIR})
