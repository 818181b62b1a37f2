include(../support/DeviceTests.cmake)
find_library(RDMACM_LIBRARY rdmacm REQUIRED)

add_library(test_connection STATIC connection.c)
target_link_libraries(test_connection PUBLIC ${RDMACM_LIBRARY} test_process)

nonic_device_tests(LIBRARIES test_connection THREADS channel_test)
