set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
find_library(IBVERBS_LIBRARY ibverbs REQUIRED)

add_executable(baseline baseline.c)
target_link_libraries(baseline PRIVATE Threads::Threads)

add_library(idle_thread MODULE idle_thread.c)
target_link_libraries(idle_thread PRIVATE Threads::Threads)
set_target_properties(idle_thread PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(open_device open_device.c)
target_link_libraries(open_device PRIVATE ${IBVERBS_LIBRARY})

add_executable(post_rate post_rate.c)
target_link_libraries(post_rate PRIVATE ${IBVERBS_LIBRARY})

add_executable(crowd crowd/main.c crowd/verbs.c)
target_link_libraries(crowd PRIVATE ${IBVERBS_LIBRARY})
set_target_properties(crowd PROPERTIES ENABLE_EXPORTS ON)

find_library(UCP_LIBRARY ucp)
if(UCP_LIBRARY)
  add_executable(crowd-ucx crowd/main.c crowd/ucx.c)
  target_link_libraries(crowd-ucx PRIVATE ${UCP_LIBRARY})
endif()
